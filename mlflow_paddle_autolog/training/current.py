"""The trainings that are open in this process."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import mlflow

from ..internals import mlflow_fluent
from ..model.model_config import ready_for_saving
from ..options import Options
from ..runs.recording import Recording
from ..signals.shutdown import Shutdown

if TYPE_CHECKING:
    from .core import Training

shutdown: "Shutdown[Training]" = Shutdown()
status_after = shutdown.status_after


def open_trainings() -> "list[Training]":
    """Those of all threads, oldest first."""
    return list(shutdown.open)


def current_training() -> "Training | None":
    """The innermost training that this thread has open."""
    mine = [t for t in open_trainings() if t.thread is threading.current_thread()]
    return next((training for training in reversed(mine) if not training.is_finished), None)


def default_run() -> str | None:
    """The id, or else the key, of the run in progress or the last one."""
    if active := mlflow.active_run():
        return active.info.run_id
    training, last_id = current_training(), mlflow_fluent.last_run_id()
    run = training.recording.run if training else None if last_id else Recording.latest_run
    return run.copy.id if run else last_id


def options_for_one_training(defaults: Options, changes: Mapping[str, Any]) -> Options:
    """Apply a callback's or a Tracker's options. `safe_patch` sees only `autolog`'s `exclusive`."""
    options = ready_for_saving(defaults.updated(changes))
    stays_out = changes.get("exclusive") and mlflow.active_run() and not current_training()
    return options.updated({"disable": True}) if stays_out else options
