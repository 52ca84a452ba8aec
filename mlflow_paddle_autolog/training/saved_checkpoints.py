"""Reads the checkpoints of a run, from the spool or from the store."""

import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from ..delivery import revisions
from ..internals import mlflow_store
from ..model import checkpoint_file
from ..runs.reader import RunReader
from .checkpoints import FOLDER, POSITION_FILE

T = TypeVar("T")


@dataclass
class Checkpoint:
    name: str
    run: RunReader
    spooled: Path | None

    def _download(self, name: str, to: Path) -> Path:
        artifacts = self.run.artifacts()
        path = revisions.newest(f"{FOLDER}/{self.name}/{name}", self.run.tags)
        if name == POSITION_FILE:
            return Path(mlflow_store.download_quietly(artifacts, path, str(to)))
        return Path(artifacts.download_artifacts(path, str(to)))

    def _stored_names(self) -> list[str]:
        listed = self.run.artifacts().list_artifacts(f"{FOLDER}/{self.name}")
        return [item.path.rpartition("/")[2] for item in listed if not item.is_dir]

    def _read(self, name: str, read: Callable[[Path], T]) -> T | None:
        """None if the checkpoint has no such file."""
        if self.spooled and self.spooled.exists():
            with suppress(FileNotFoundError):  # it may be delivered while we look
                return read(self.spooled / name)
            if self.spooled.exists():
                return None
        if self.run.run_id is None or name not in self._stored_names():
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return read(self._download(name, Path(scratch)))

    def copy_weights(self, to: Path) -> None:
        """For a Trainer's."""
        is_spooled = self.spooled and self.spooled.exists()
        names = [p.name for p in self.spooled.iterdir()] if self.spooled and is_spooled else None
        for name in filter(lambda n: n.startswith("model"), names or self._stored_names()):
            self._read(name, partial(shutil.copyfile, dst=to / name))

    def state(self) -> dict[str, Any] | None:
        """None for a Trainer's checkpoint, which has that Trainer's format."""
        return self._read(checkpoint_file.FILE_NAME, checkpoint_file.read)

    @cached_property
    def position(self) -> dict[str, Any]:
        """Its `epoch`, `global_step` and `score`, each of which may be None."""
        found = self._read(POSITION_FILE, lambda path: json.loads(path.read_bytes()))
        found = found or self.state() or {}
        return {key: found.get(key) for key in ("epoch", "global_step", "score")}


def find(run_id: str) -> dict[str, Checkpoint]:
    """After a crash, the newest checkpoint may be one that never left the spool."""
    found = (run := RunReader(run_id)).folders(FOLDER).items()
    return {name: Checkpoint(name, run, Path(path) if path else None) for name, path in found}
