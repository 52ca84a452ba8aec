"""Finds the checkpoints of a run, in the store and in the spool."""

import json
import posixpath
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE

from .. import offline
from ..delivery import failures, ids, revisions, waiting
from ..faults import describe, logger
from ..internals import mlflow_store
from ..journal import stamps
from ..journal.operations import Files, Tags
from ..model import checkpoint_file
from ..model.checkpoint_file import FILE_NAME
from ..runs.position import Position
from .checkpoints import FOLDER, POSITION_FILE


@dataclass
class Checkpoint:
    name: str
    stored_run: Callable[[], Any] | None  # gives the run's artifacts, if the store has the run
    spooled: Path | None = None
    run_tags: Mapping[str, str] = field(default_factory=dict)

    def _read(self, file: str, read: Callable[[Path], Any]) -> Any:
        """None if the checkpoint has no such file."""
        if self.spooled and self.spooled.exists():
            with suppress(FileNotFoundError):  # it may be delivered while we look
                return read(self.spooled / file)
            if self.spooled.exists():
                return None
        if self.stored_run is None:
            return None
        artifacts = self.stored_run()
        path = revisions.newest(f"{FOLDER}/{self.name}/{file}", self.run_tags)
        if path not in [item.path for item in artifacts.list_artifacts(posixpath.dirname(path))]:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            if file == POSITION_FILE:
                return read(Path(mlflow_store.download_quietly(artifacts, path, scratch)))
            return read(Path(artifacts.download_artifacts(path, scratch)))

    def state(self) -> dict[str, Any] | None:
        """None for a Trainer's checkpoint, which has that Trainer's format."""
        return self._read(FILE_NAME, checkpoint_file.read)

    @cached_property
    def position(self) -> dict[str, Any]:
        """Its `epoch`, `global_step` and `score`, each of which may be None."""
        found = self._read(POSITION_FILE, lambda path: json.loads(path.read_bytes()))
        found = found or self.state() or {}
        return {key: found.get(key) for key in ("epoch", "global_step", "score")}


@dataclass
class Found:
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    position: Position = field(default_factory=Position)  # how far the run itself has come


def find(run: str) -> Found:
    """After a crash, the newest checkpoint may be one that never left the spool."""
    journals, run_id = waiting.locate(run)
    uri, found = mlflow.get_tracking_uri(), Found()

    @lru_cache(1)
    def stored() -> Any:
        return ids.find_run(mlflow_store.open_store(uri), str(run_id))

    def artifacts() -> Any:  # MLflow's client would ask for logged models, which 2.x lacks
        return mlflow_store.artifact_repository(stored().info.artifact_uri, uri)

    written: dict[str, Files] = {}
    for journal in journals:
        for change in journal.operations(with_points=False):
            if isinstance(change, Tags):
                found.position.advance_to(Position.from_tags(change.values))
            elif isinstance(change, Files) and posixpath.dirname(change.path) == FOLDER:
                name, path = posixpath.basename(change.path), journal.staged(change.source)
                if path.is_dir() and any(path.iterdir()):
                    found.checkpoints[name] = Checkpoint(name, artifacts if run_id else None, path)
                    written[name] = change
    if run_id is None or (written and offline.is_forced()):
        return found
    try:
        with mlflow_store.single_attempts(10) if written or offline.is_forced() else nullcontext():
            listed, tags = artifacts().list_artifacts(FOLDER), stored().data.tags
    except Exception as error:
        if offline.is_forced() and failures.is_on_the_way(error):
            raise MlflowException(
                f"The spool has no checkpoint of run {run}, and the store, which may have some, is "
                f"not in reach ({offline.VARIABLE} is set): {describe(error)}",
                error_code=TEMPORARILY_UNAVAILABLE,
            ) from error
        if not written:
            raise
        logger.warning("Only checkpoints in the spool are considered: %s", describe(error))
        return found
    found.position.advance_to(Position.from_tags(tags))
    for name in (posixpath.basename(item.path) for item in listed if item.is_dir):
        if name not in written or stamps.files_are_outdated(written[name], tags):
            found.checkpoints[name] = Checkpoint(name, artifacts, run_tags=tags)
    return found
