"""The artifacts of one run or model, as far as they were logged from here."""

import os
import posixpath
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities import FileInfo

from ...journal import own_files, tables
from ...signals.interruptions import held_if_possible


@dataclass
class _File:
    size: int
    # Where it is in the spool, until it is delivered. A table may have rows in several places.
    parts: list[Path] = field(default_factory=list)
    is_whole: bool = True  # the store has no rows before these parts
    is_own: bool = False  # the plugin logged it unasked
    has_rows: bool = False
    text: str | None = None  # journals before format 3 have texts in their records


def joined(*parts: str | None) -> str:
    """An artifact's path in one spelling. The root is the empty path."""
    return posixpath.normpath("/".join(["/.", *filter(None, parts)])).lstrip("/")


class FileIndex:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self.is_complete = False  # their owner was made from here, so the store has no others
        self._locks: dict[int, threading.RLock] = {}  # a forked process needs its own

    def locked(self) -> AbstractContextManager[None]:
        """From asking whose a path is until it is taken, since we log in the background."""
        return held_if_possible(self._locks.setdefault(os.getpid(), threading.RLock()))

    def add_folder(
        self, path: str | None, sizes: Mapping[str, int], folder: Path | None, is_own: bool = False
    ) -> None:
        """Without a `folder`, the files go straight to the store."""
        for name, size in sizes.items():
            parts = [folder / name] if folder else []
            self._files[joined(path, name)] = _File(size, parts, is_own=is_own)

    @contextmanager
    def uploading(self, path: str, sizes: Mapping[str, int]) -> Iterator[bool]:
        """Whether the script's files may go straight to the store. If so, they get their paths."""
        paths = {joined(path, name) for name in sizes}
        with self.locked():
            # The journal knows how to make way, and must not send something older after them.
            is_free = not any(self.is_own(each) or self.is_waiting(each) for each in paths)
            new = set()
            if is_free:
                new = paths - self._files.keys()
                self.add_folder(path, sizes, None)
        try:
            yield is_free
        except BaseException:
            for name in new:
                self._files.pop(name, None)
            raise

    def add_rows(self, path: str, rows: Path, size: int) -> None:
        file = self._files.setdefault(path, _File(0, is_whole=self.is_complete))
        if file.size and not (file.parts and file.parts[0].exists()):
            file.parts, file.is_whole = [part for part in file.parts if part.exists()], False
        file.parts.append(rows)
        file.size, file.has_rows = file.size + size, True

    def add_text(self, path: str, text: str) -> None:
        self._files[joined(path)] = _File(len(text.encode(errors="replace")), text=text)

    def move_aside(self, paths: Iterable[str]) -> None:
        for path in filter(self.is_own, paths):
            self._files[own_files.aside(path)] = self._files.pop(path)

    def is_own(self, path: str) -> bool:
        return self._files.get(path, _File(0)).is_own

    def is_scripts(self, path: str) -> bool:
        return path in self._files and not self.is_own(path)

    def has_rows(self, path: str) -> bool:
        return self._files.get(path, _File(0)).has_rows

    def is_waiting(self, path: str) -> bool:
        """Whether this is a file of the script's, of which the store still lacks something."""
        return self.is_scripts(path) and any(part.exists() for part in self._files[path].parts[-1:])

    def forget(self, path: str) -> None:
        for name in self.under(path):
            self._files.pop(name, None)

    def under(self, path: str) -> list[str]:
        """The file at `path`, or all those in that folder."""
        return [name for name in list(self._files) if not path or f"{name}/".startswith(f"{path}/")]

    def has_content(self, path: str) -> bool:
        file = self._files.get(path, _File(0))
        is_staged = file.is_whole and bool(file.parts) and all(map(Path.is_file, file.parts))
        return file.text is not None or is_staged

    def listing(self, path: str) -> dict[str, FileInfo]:
        found = {}
        for name in self.under(path):
            if name != path:
                child, is_folder, _ = name[len(path) :].lstrip("/").partition("/")
                size = None if is_folder else self._files[name].size
                found[joined(path, child)] = FileInfo(joined(path, child), bool(is_folder), size)
        return found

    def copy_out(self, path: str, target: str) -> bool:
        """Returns False for a file that only the store has, or a part of it."""
        file = self._files.get(path, _File(0))
        with suppress(FileNotFoundError):  # it may be delivered while we look
            if file.text is not None:
                Path(target).write_bytes(file.text.encode(errors="replace"))
            elif not self.has_content(path):
                return False
            elif len(file.parts) == 1:
                shutil.copyfile(file.parts[0], target)
            else:
                tables.join(path, file.parts, Path(target))
            return True
        return False
