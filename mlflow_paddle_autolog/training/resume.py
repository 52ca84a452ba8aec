"""`load_checkpoint` and `list_checkpoints`."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from mlflow.exceptions import MlflowException

from ..delivery.artifacts import newest_revision
from ..faults import Reporter
from ..model import checkpoint_file
from ..model.state import TrainState
from ..options import Options, options_in_force
from ..runs.position import Position
from ..runs.reader import RunReader
from ..upstream import mlflow_store
from .checkpoints import BEST, FOLDER, LATEST, POSITION_FILE
from .lifecycle import default_run

T = TypeVar("T")
_refuse = MlflowException.invalid_parameter_value


@dataclass
class Checkpoint:
    name: str
    run: RunReader
    spooled: Path | None

    def _download(self, name: str, to: Path) -> Path:
        artifacts = self.run.artifacts()
        path = newest_revision(f"{FOLDER}/{self.name}/{name}", self.run.tags)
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


def find_checkpoints(run_id: str) -> dict[str, Checkpoint]:
    """After a crash, the newest checkpoint may be one that never left the spool."""
    found = (run := RunReader(run_id)).folders(FOLDER).items()
    return {name: Checkpoint(name, run, Path(path) if path else None) for name, path in found}


def _run(run_id: str | None) -> str:
    if (run := run_id or default_run()) is None:
        raise _refuse("There is no active or recent run to take checkpoints from. Pass `run_id`.")
    return run


def _number(name: str) -> int:
    digits = name.rpartition("_")[2]
    return int(digits) if digits.isdigit() else -1


def _oldest_first(checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    return sorted(
        checkpoints, key=lambda c: (c.position["global_step"] or 0, c.name != BEST, c.name)
    )


def _newest_first(found: Mapping[str, Checkpoint]) -> list[Checkpoint]:
    """The last of each kind of name, by their steps."""
    last_of_kind = {name.rstrip("0123456789"): found[name] for name in sorted(found, key=_number)}
    last = list(last_of_kind.values())
    # Without a position file, learning a checkpoint's step would download it a second time.
    return _oldest_first(last)[::-1] if len(last) > 1 else last


def _at(found: Mapping[str, Checkpoint], run: str, unit: str, wanted: int) -> list[Checkpoint]:
    if numbered := found.get(f"{unit}_{wanted}"):
        return [numbered]
    at = {name: found[name].position[unit] for name in (LATEST, BEST) if name in found}
    if matching := [found[name] for name in at if at[name] == wanted]:
        return matching
    names = (f"{n} ({unit} {at[n]})" if n in at else n for n in sorted(found, key=_number))
    raise _refuse(f"Run {run} has no checkpoint at {unit} {wanted}. It has: {', '.join(names)}.")


def _warn_if_behind(name: str, state: Mapping[str, Any], run: Position) -> None:
    # A step's number may be one less than the count of steps, as an epoch's is.
    unit, count = ("step", run.steps) if state["epoch"] is None else ("epoch", run.epochs)
    at = state["global_step" if unit == "step" else unit]
    if count > at + 1:
        advice = " To keep the newest too, set checkpoint_save_last=True." * (name == BEST)
        Reporter((options_in_force() or Options()).silent).warn(
            f"{FOLDER}/{name} is from {unit} {at}, and is behind its run, which has reached {unit} "
            f"{count - 1}. What was learned since is not in it.{advice}"
        )


def list_checkpoints(run_id: str | None = None) -> pd.DataFrame:
    """Return the `name`, `epoch`, `step` and `score` of each checkpoint of a run, oldest first.

        checkpoints = mlflow.paddle.list_checkpoints(run_id)
        epochs_done = int(checkpoints["epoch"].max()) + 1 if len(checkpoints) else 0

    `run_id` is by default the active run, or else the last one. Epochs count from 0, and the score
    is that of `checkpoint_monitor`.
    """
    found = _oldest_first(find_checkpoints(_run(run_id)).values())
    rows = [[checkpoint.name, *checkpoint.position.values()] for checkpoint in found]
    table = pd.DataFrame(rows, columns=["name", "epoch", "step", "score"])
    return table.astype({"epoch": "Int64", "step": "Int64", "score": float})


def load_checkpoint(
    model: Any,
    run_id: str | None = None,
    epoch: int | None = None,
    global_step: int | None = None,
    *,
    optimizer: Any = None,
    name: str | None = None,
) -> Any:
    """Restore a checkpoint into `model`, and return it.

        model.prepare(optimizer, loss)
        mlflow.paddle.load_checkpoint(model, run_id)

    You get the checkpoint with the highest step, unless you give one of `epoch`, `global_step` and
    `name`.

    Args:
        model: A prepared `paddle.Model`, or a `paddle.nn.Layer`. If a `Tracker` had several
            networks, give the same list or dictionary.
        run_id: By default the active run, or else the last one.
        epoch: Take the checkpoint of this epoch, counted from 0.
        global_step: Take the checkpoint of this step.
        optimizer: The optimizer to restore with a `paddle.nn.Layer`, or several.
        name: Take the checkpoint that has this name in `list_checkpoints`.
    """
    train_state = TrainState.together(model, optimizer)
    if [epoch, global_step, name].count(None) < 2:
        raise _refuse("Pass `epoch` or `global_step`, not both, and neither with `name`.")
    if not (by_name := find_checkpoints(run := _run(run_id))):
        raise _refuse(f"Run {run} has no checkpoints. They are saved with `checkpoint=True`.")
    unit, wanted = ("epoch", epoch) if epoch is not None else ("global_step", global_step)
    if name is None:
        chosen = _newest_first(by_name) if wanted is None else _at(by_name, run, unit, wanted)
    elif not (chosen := [by_name[name]] if name in by_name else []):
        raise _refuse(f"Run {run} has no checkpoint {name!r}. It has: {', '.join(by_name)}.")
    for checkpoint in chosen:
        if state := checkpoint.state():
            checkpoint_file.restore(state, train_state)
            _warn_if_behind(checkpoint.name, state, checkpoint.run.position())
            return model
    raise _refuse(
        f"{FOLDER}/{chosen[0].name} has no {checkpoint_file.FILE_NAME}. If a suite wrote it, "
        "download it with mlflow.artifacts.download_artifacts and resume as that suite does: a "
        "Trainer takes it as `resume_from_checkpoint`."
    )
