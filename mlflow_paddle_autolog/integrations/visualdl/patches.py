"""Patches `LogWriter`, and chooses the training that each record goes to."""

import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import mlflow

from ...faults import Reporter
from ...options import Options, options_in_force
from ...patching import Patch
from ...training import Ended, Purpose, Training, current_training, open_trainings, status_after
from ..front_end import FrontEnd
from .mirror import Mirror, Trail

# These write to VisualDL what their own adapters already log.
_COVERED = ("paddle.hapi.", "paddlenlp.trainer.", "paddleformers.trainer.", "paddleseg.core.train")
_OWN = __name__.partition(".")[0]


def _caller() -> str:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return next((name for name in modules if not name.startswith(_OWN)), "")


class _Router:
    """Outlasts the patches, which each call of `autolog` makes anew."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._mirrors: dict[Training, Mirror] = {}
        self._ended: dict[str, Mirror] = {}  # of the runs that we made, by logdir

    def write(
        self,
        front_end: FrontEnd,
        name: str,
        original: Callable[..., Any],
        writer: Any,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        result = original(writer, *args, **kwargs)
        options = options_in_force()
        if not (options and options.log_visualdl) or _caller().startswith(_COVERED):
            return result
        with self._lock, Reporter(options.silent).guard("VisualDL's data"):
            logdir = os.path.abspath(writer.logdir)

            def find_earlier() -> Mirror | None:
                given = inspect.signature(original).bind(writer, *args, **kwargs).arguments
                ended = self._ended.get(logdir)
                goes_on = ended and ended.trail.goes_on(logdir, given.get("tag"), given.get("step"))
                return ended if goes_on else None

            if front_end.may_be_logged(options) and (
                mirror := self._mirror_for(options, type(writer), find_earlier)
            ):
                mirror.writers.add(writer)
                mirror.logdir = logdir
                with mirror.training.guard(f"VisualDL's {name}"):
                    getattr(mirror, name)(*args, **kwargs)
        return result

    def _mirror_for(
        self, options: Options, writer_class: type, find_earlier: Callable[[], Mirror | None]
    ) -> Mirror | None:
        # Writers are often used from other threads than the one that trains.
        training = current_training() or next(reversed(open_trainings()), None)
        active = mlflow.active_run()
        if training and training.purpose is Purpose.STANDBY and training is current_training():
            has_moved = not (
                training.is_in_run(active.info.run_id) if active else training.owns_run
            )
            if has_moved:
                training.finish("FINISHED")
                training = None
        if training:
            return self._mirrors.get(training) or self._add_mirror(training, Trail())
        if options.exclusive and active:
            return None
        earlier = None if active else find_earlier()
        training = Training.standby("visualdl", options, earlier.training if earlier else None)
        # For as long as the training lasts, even if autologging is switched off meanwhile.
        base = next(kind for kind in reversed(writer_class.__mro__) if "add_scalar" in vars(kind))
        closing = Patch(base, "close", partial(self._close, training))
        training.subscribe(Ended, lambda _: closing.undo(), "VisualDL's data")
        return self._add_mirror(training, earlier.trail if earlier else Trail())

    def _add_mirror(self, training: Training, trail: Trail) -> Mirror:
        mirror = Mirror(training, trail)
        if not training.is_finished:
            self._mirrors[training] = mirror
            training.subscribe(Ended, lambda _: self._mirrors.pop(training), "VisualDL's data")
        return mirror

    def _close(self, training: Training, original: Callable[..., Any], writer: Any) -> None:
        """End a standby training with its last writer."""
        original(writer)
        # Leaving a `with` block, or a `finally`, closes the writer while the error is in flight.
        error = sys.exc_info()[1]
        with self._lock:
            if (mirror := self._mirrors.get(training)) and writer in mirror.writers:
                mirror.writers.discard(writer)
                if not mirror.writers:
                    training.finish(status_after(error))
                    if training.owns_run and error is None:
                        self._ended.update({logdir: mirror for logdir, _ in mirror.trail.steps})


_router = _Router()


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # Not through `safe_patch`, which costs more than writing a scalar does.
    for name in vars(Mirror):
        if name.startswith("add_") and hasattr(module.LogWriter, name):
            front_end.wrap(module.LogWriter, name, partial(_router.write, front_end, name))
