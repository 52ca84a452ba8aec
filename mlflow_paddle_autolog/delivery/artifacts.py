"""Uploads files, and tells whether a long upload is still moving."""

import os
import posixpath
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..internals import mlflow_store
from .journal import JournalError


def _checked(path: str) -> str:
    if path and (path.startswith("/") or "\\" in path or {"", ".", ".."} & set(path.split("/"))):
        raise JournalError(f"{path!r} is not a plain relative path")
    return path


def upload_folder(repository: Any, folder: Path, path: str) -> None:
    # The user's full timeout: a server answers only when it has passed a big file on.
    with mlflow_store.single_attempts():
        repository.log_artifacts(str(folder), _checked(path) or None)


def upload_text(repository: Any, path: str, text: str) -> None:
    parent, name = posixpath.split(_checked(path))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_text(text, encoding="utf-8", errors="replace")
        upload_folder(repository, Path(scratch), parent)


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
