"""Writes a run's files into its journal, each kind by its own rule."""

import posixpath
import uuid
from collections import deque
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ..delivery.client import QueueingClient, WriteFiles
from ..journal import own_files
from ..journal.operations import Files, Tags
from ..journal.reader import sizes_in
from ..offline.local.copies import RunCopy

_MOST_DIGESTS = 380  # that fit into a tag


def writer_of(contents: Mapping[str, bytes]) -> WriteFiles:
    def write(folder: Path) -> None:
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return write


class RunFiles:
    """Files with a `slot` take the place on the disk of the last ones that had the same."""

    def __init__(self, copy: RunCopy, now: Callable[[], int]) -> None:
        self._copy, self._now = copy, now
        self._slots: dict[str, tuple[str, str]] = {}  # the journal and the source of each
        self._tag = own_files.TAG + uuid.uuid4().hex[:8]
        self._digests: deque[str] = deque(maxlen=_MOST_DIGESTS)

    def log_own(
        self, client: QueueingClient, path: str, write: WriteFiles, slot: str | None = None
    ) -> None:
        """For what the script did not hand over. It yields to the script's files."""
        index = self._copy.files

        def write_all(folder: Path) -> None:
            (folder / path).mkdir(parents=True, exist_ok=True)
            write(folder / path)

        staged = client.stage(write_all)
        folder = client.journal.staged(staged["source"])
        digests = [own_files.digest_of(folder / name) for name in staged["sizes"]]
        with index.locked():
            for name in filter(index.is_scripts, staged["sizes"]):
                free = folder / own_files.aside(name)
                free.parent.mkdir(parents=True, exist_ok=True)
                (folder / name).replace(free)
            staged["sizes"] = sizes_in(folder)
            if any(map(index.is_own, staged["sizes"])):
                self._list_own(client)
            self._digests.extend(digests)
            self._append(client, Files(time=self._now(), path="", yields=True, **staged), slot)

    def log_checkpoint(
        self, client: QueueingClient, path: str, write: WriteFiles, stamp: int | None
    ) -> None:
        """With a `stamp`, it replaces none at `path` that has a later one."""
        staged = client.stage(write)
        files = Files(time=stamp or self._now(), path=path, newest_wins=bool(stamp), **staged)
        self._append(client, files, slot=path)

    def log_scripts(
        self, client: QueueingClient, path: str, write: WriteFiles, slot: str | None = None
    ) -> None:
        """For what the script hands over. It goes as it is, and ours makes way for it."""
        staged = client.stage(write)
        with self._copy.files.locked():
            displaces = self._in_the_way(client, path, staged["sizes"])
            files = Files(time=self._now(), path=path, displaces=displaces, **staged)
            self._append(client, files, slot)

    def add_rows(self, client: QueueingClient, path: str, write: WriteFiles) -> None:
        """`write` makes one table in the folder `path`. Its rows follow those that the run has."""
        staged = client.stage(write)
        with self._copy.files.locked():
            displaces = self._in_the_way(client, path, staged["sizes"])
            kind: dict[str, Any] = {"adds_rows": True, "transient": True, "displaces": displaces}
            client.journal.append(Files(time=self._now(), path=path, **kind, **staged))

    def _in_the_way(
        self, client: QueueingClient, path: str, names: Collection[str]
    ) -> list[str] | None:
        paths = (posixpath.join(path, name) for name in names)
        if ours := list(filter(self._copy.files.is_own, paths)):
            self._list_own(client)
        return ours or None

    def tags(self) -> dict[str, str]:
        """What the run's tags still lack, in order to tell which files are ours."""
        listed = " ".join(self._digests.copy())
        return {self._tag: listed} if listed != self._copy.tags.get(self._tag, "") else {}

    def _list_own(self, client: QueueingClient) -> None:
        if tags := self.tags():
            client.journal.append(Tags(time=self._now(), values=tags))

    def _append(self, client: QueueingClient, files: Files, slot: str | None) -> None:
        journal = client.journal
        # What moves a file of ours aside must not be skipped for a later one that does not.
        files.transient = slot is not None and not files.displaces
        journal.append(files)
        if slot is not None and files.transient:
            name, replaced = self._slots.get(slot, (None, ""))
            self._slots[slot] = journal.name, files.source
            if name == journal.name:
                journal.discard(replaced)
