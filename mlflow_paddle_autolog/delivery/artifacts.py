"""Uploads files, and tells whether a long upload is still moving."""

import os
import posixpath
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository

from ..internals import mlflow_store
from ..journal.reader import JournalError
from .destination import Destination


def _checked(path: str) -> str:
    if path and (path.startswith("/") or "\\" in path or {"", ".", ".."} & set(path.split("/"))):
        raise JournalError(f"{path!r} is not a plain relative path")
    return path


def _upload_file(repository: ArtifactRepository, file: Path, parent: str) -> None:
    # The user's full timeout: a server answers only when it has passed a big file on.
    with mlflow_store.single_attempts():
        repository.log_artifact(str(file), parent or None)


def upload_folder(
    to: Destination, location: str, folder: Path, path: str, leave_out: Path | None = None
) -> None:
    repository = mlflow_store.artifact_repository(location, to.target.tracking_uri)
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file != leave_out:
            parent = "/".join(
                filter(None, [_checked(path), *file.parent.relative_to(folder).parts])
            )
            to.retries.once(file, partial(_upload_file, repository, file, parent))


def upload_text(to: Destination, location: str, path: str, text: str) -> None:
    parent, name = posixpath.split(_checked(path))
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, name)).write_text(text, encoding="utf-8", errors="replace")
        _upload_file(
            mlflow_store.artifact_repository(location, to.target.tracking_uri), file, parent
        )


def read_positions(folder: Path) -> dict[str, int]:
    """How far this process has read into files under `folder`. Empty outside Linux.

    MLflow's uploads report no progress, and one file can take longer than `flush_timeout`.
    """
    positions = {}
    prefix = os.path.realpath(folder) + os.sep
    with suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if (path := os.readlink(f"/proc/self/fd/{descriptor}")).startswith(prefix):
                    positions[path] = os.lseek(int(descriptor), 0, os.SEEK_CUR)
    return positions
