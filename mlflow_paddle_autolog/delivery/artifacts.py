"""Uploads files, and makes sure that the store holds them."""

import os
import posixpath
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from ..internals import mlflow_store
from ..journal.reader import JournalError, sizes_in
from . import failures, upload_progress
from .destination import Destination

Sizes = Mapping[str, int | None]  # by relative path; None where any size will do


class NotHeld(Exception):
    """The store does not list a file that it seemed to take."""


def _checked(path: str) -> str:
    if path and (path.startswith("/") or "\\" in path or {"", ".", ".."} & set(path.split("/"))):
        raise JournalError(f"{path!r} is not a plain relative path")
    return path


def _joined(*parts: str) -> str:
    return _checked("/".join(filter(None, parts)))


def damage_to(folder: Path, sizes: Mapping[str, int] | None) -> str | None:
    """How the files differ from what was staged, as after a power cut or a broken copy."""
    found = sizes_in(folder)
    for name, size in (sizes or {}).items():
        if name not in found:
            return f"{name} is missing from the journal"
        if found[name] != size:
            return f"{name} was cut short or changed: it has {found[name]:,} of {size:,} bytes"
    return None if folder.is_dir() else "its files are missing from the journal"


class Uploader:
    """Writes below `path` in the artifacts of one run or model."""

    def __init__(self, to: Destination, location: str, path: str = "") -> None:
        self._retries = to.retries
        self._path = _checked(path)
        self._repository: ArtifactRepository = mlflow_store.artifact_repository(
            location, to.target.tracking_uri
        )

    def send(self, folder: Path, texts: Mapping[str, str] | None = None) -> None:
        """Upload a folder, and then `texts`, which take the place of its files of those names."""
        with tempfile.TemporaryDirectory() if texts else nullcontext("") as scratch:
            files = {name: folder / name for name in sizes_in(folder) if name not in (texts or ())}
            for name, text in (texts or {}).items():
                files[name] = Path(scratch, posixpath.basename(_checked(name)))
                files[name].write_text(text, encoding="utf-8", errors="replace")
            sizes = {name: file.stat().st_size for name, file in files.items()}
            for name, file in files.items():
                self._retries.once(("file", name), partial(self._send_file, name, file))
        if (lacking := self.first_lacking(sizes)) is not None:
            self._retries.forget(("file", lacking))
            raise NotHeld(f"the store does not list {_joined(self._path, lacking)!r} whole")

    def send_text(self, name: str, text: str) -> None:
        self.send(Path(os.devnull), {name: text})

    def _send_file(self, name: str, file: Path) -> None:
        parent = posixpath.dirname(_joined(self._path, name))
        # The user's full timeout: a server answers only when it has passed a big file on.
        with mlflow_store.single_attempts(), self._watching(name, file, parent):
            self._repository.log_artifact(str(file), parent or None)

    def _watching(self, name: str, file: Path, parent: str) -> AbstractContextManager[None]:
        report = partial(self._retries.note_bytes, name)
        if file.stat().st_size <= upload_progress.BLOCK:
            return nullcontext()
        if isinstance(self._repository, LocalArtifactRepository):
            folder = os.path.join(self._repository.artifact_dir, parent)
            return upload_progress.into_folder(folder, report)
        return upload_progress.over_sockets(report)

    def holds(self, name: str) -> bool | None:
        """Whether the store has this file or folder. None if it may not be listed."""
        parent, base = posixpath.split(_joined(self._path, name))
        try:
            listed = self._repository.list_artifacts(parent or None)
        except Exception as error:
            if failures.classify(error) is not failures.Failure.REFUSED:
                raise
            return None
        return any(posixpath.basename(each.path) == base for each in listed)

    def first_lacking(self, sizes: Sizes) -> str | None:
        """The first of these files that the store does not list, or lists with another size."""
        listings: dict[str, dict[str, int | None]] = {}
        for name, size in sizes.items():
            parent, base = posixpath.split(_joined(self._path, name))
            if parent not in listings:
                listed = self._repository.list_artifacts(parent or None)
                listings[parent] = {posixpath.basename(i.path): i.file_size for i in listed}
            held = listings[parent]
            if base not in held or (None not in (size, held[base]) and held[base] != size):
                return name
        return None
