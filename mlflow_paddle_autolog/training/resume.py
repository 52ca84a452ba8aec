"""`load_checkpoint`."""

import posixpath
import tempfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from .. import offline
from ..delivery import ids, waiting
from ..faults import describe, logger
from ..flavor import checkpoint_file
from ..flavor.checkpoint_file import FILE_NAME
from ..flavor.state import Trainee
from ..internals import mlflow_store
from ..journal import stamps
from ..journal.operations import Files
from .checkpoints import BEST, FOLDER
from .current import default_run

Readers = dict[str, Callable[[], dict[str, Any]]]


class _NotOurFormat(MlflowException):
    pass


def _stored(run_id: str) -> tuple[Any, dict[str, str]]:
    """A run's artifacts and tags. MLflow's client asks for logged models, which 2.x lacks."""
    uri = mlflow.get_tracking_uri()
    run = ids.find_run(mlflow_store.open_store(uri), run_id)
    return mlflow_store.artifact_repository(run.info.artifact_uri, uri), run.data.tags


def _download(run_id: str, name: str) -> dict[str, Any]:
    artifacts, _ = _stored(run_id)
    folder = f"{FOLDER}/{name}"
    if f"{folder}/{FILE_NAME}" not in [item.path for item in artifacts.list_artifacts(folder)]:
        raise _NotOurFormat.invalid_parameter_value(
            f"{folder} has no {FILE_NAME}. If a Trainer wrote it, download it with "
            "mlflow.artifacts.download_artifacts and pass it as `resume_from_checkpoint`."
        )
    with tempfile.TemporaryDirectory() as scratch:
        path = artifacts.download_artifacts(f"{folder}/{FILE_NAME}", scratch)
        return checkpoint_file.read(Path(path))


def _read_spooled(path: Path, run_id: str | None, name: str) -> dict[str, Any]:
    with suppress(FileNotFoundError) if run_id else nullcontext():
        return checkpoint_file.read(path)
    return _download(str(run_id), name)  # delivered since we looked


def _find(run: str) -> Readers:
    """After a crash, the newest checkpoint may be one that never left the spool."""
    journals, run_id = waiting.locate(run)
    spooled: Readers = {}
    written: dict[str, Files] = {}
    for journal in journals:
        for files in journal.operations(with_points=False):
            if isinstance(files, Files) and posixpath.dirname(files.path) == FOLDER:
                name, path = posixpath.basename(files.path), journal.staged(files.source)
                if (path / FILE_NAME).exists():
                    spooled[name] = partial(_read_spooled, path / FILE_NAME, run_id, name)
                    written[name] = files
    if run_id is None or (spooled and offline.is_forced()):
        return spooled
    try:
        with mlflow_store.single_attempts(10) if spooled else nullcontext():
            artifacts, tags = _stored(run_id)
            listed = artifacts.list_artifacts(FOLDER)
    except Exception as error:
        if not spooled:
            raise
        logger.warning("Only checkpoints in the spool are considered: %s", describe(error))
        return spooled
    names = [posixpath.basename(item.path) for item in listed if item.is_dir]
    newer = {
        n: read for n, read in spooled.items() if not stamps.files_are_outdated(written[n], tags)
    }
    return {name: partial(_download, run_id, name) for name in names} | newer


def _number(name: str) -> int:
    digits = name.rpartition("_")[2]
    return int(digits) if digits.isdigit() else -1


def _latest(readers: Readers) -> dict[str, Any]:
    """Read the last checkpoint of each kind of name, and return the one with the most steps."""
    last_of_kind = {name.rstrip("0123456789"): name for name in sorted(readers, key=_number)}
    latest, refusal = None, None
    for name in sorted(last_of_kind.values(), key=lambda name: (name == BEST, name)):
        try:
            state = readers[name]()
        except _NotOurFormat as error:
            refusal = error
        else:
            if latest is None or state["global_step"] > latest["global_step"]:
                latest = state
    if latest is None:
        assert refusal is not None
        raise refusal
    return latest


def _chosen(readers: Readers, run: str, unit: str, wanted: int) -> dict[str, Any]:
    if read := readers.get(f"{unit}_{wanted}"):
        return read()
    names = sorted(readers, key=_number)
    if BEST in readers:
        if (best := readers[BEST]())[unit] == wanted:
            return best
        names[names.index(BEST)] = f"{BEST} ({unit} {best[unit]})"
    raise MlflowException.invalid_parameter_value(
        f"Run {run} has no checkpoint at {unit} {wanted}. It has: {', '.join(names)}."
    )


def load_checkpoint(
    model: Any,
    run_id: str | None = None,
    epoch: int | None = None,
    global_step: int | None = None,
    *,
    optimizer: Any = None,
) -> Any:
    """Restore a checkpoint into `model`, and return it.

        model.prepare(optimizer, loss)
        mlflow.paddle.load_checkpoint(model, run_id)

    Args:
        model: A prepared `paddle.Model`, or a `paddle.nn.Layer` with its `optimizer`.
        run_id: By default the active run, or else the last one.
        epoch, global_step: Which checkpoint. With neither: the best one when only the best is
            kept, else the latest.
    """
    refuse = MlflowException.invalid_parameter_value
    trainee = Trainee.of(model, optimizer)
    if epoch is not None and global_step is not None:
        raise refuse("Pass `epoch` or `global_step`, not both.")
    if (run := run_id or default_run()) is None:
        raise refuse("There is no active or recent run to load a checkpoint of. Pass `run_id`.")
    readers = _find(run)
    if not readers:
        raise refuse(f"Run {run} has no checkpoints. They are saved with `checkpoint=True`.")
    unit, wanted = ("epoch", epoch) if epoch is not None else ("global_step", global_step)
    state = _latest(readers) if wanted is None else _chosen(readers, run, unit, wanted)
    checkpoint_file.restore(state, trainee)
    return model
