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
from ...training import Ended, Purpose, Run, RunRequest, Training, status_after
from ..front_end import FrontEnd
from .mirror import Mirror, Written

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
        self.last: Mirror | None = None

    def last_ended(self) -> Mirror | None:
        """Unless another training has begun since."""
        return self.last if self.last and self.last.training.run is Run.latest else None

    def undo(self) -> None:
        self.last = None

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
                first = next(iter(given.get("tag_scalar_dict") or ()), "")
                tag = given.get("tag") or f"{given.get('main_tag')}/{first}"
                if ended := self._ended.get(logdir) or self.last_ended():
                    record = logdir, tag, given.get("step")
                    return (
                        ended
                        if ended.written.goes_on(*record, after_brief=ended.is_brief)
                        else None
                    )
                return None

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
        training = Training.current(on_any_thread=True)
        active = mlflow.active_run()
        if training and training.purpose is Purpose.STANDBY and training is Training.current():
            has_moved = not (
                training.is_in_run(active.info.run_id) if active else training.owns_run
            )
            if has_moved:
                training.finish("FINISHED")
                training = None
        if training:
            return self._mirrors.get(training) or self._add_mirror(training, Written())
        if options.exclusive and active:
            return None
        earlier = None if active else find_earlier()
        request = RunRequest(Purpose.STANDBY, earlier=earlier.training.run if earlier else None)
        training = Training("visualdl", options, run=request)
        # For as long as the training lasts, even if autologging is switched off meanwhile.
        base = next(kind for kind in reversed(writer_class.__mro__) if "add_scalar" in vars(kind))
        closing = Patch(base, "close", partial(self._close, training))
        training.events.subscribe(Ended, lambda _: closing.undo(), "VisualDL's data")
        training.end_with_script()
        return self._add_mirror(training, earlier.written if earlier else Written())

    def _add_mirror(self, training: Training, written: Written) -> Mirror:
        mirror = Mirror(training, written)
        if not training.is_finished:
            self._mirrors[training] = mirror
            training.events.subscribe(
                Ended, lambda _: self._mirrors.pop(training), "VisualDL's data"
            )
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
                        self._ended.update({logdir: mirror for logdir, _ in mirror.written.steps})
                        self.last = mirror


_router = _Router()


def run_of_first_points() -> Run | None:
    """The run of a writer that has written at one step alone, as before a loop's first."""
    ended = _router.last_ended()
    return ended.training.run if ended and ended.is_brief and not ended.written.has_params else None


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.keep(_router)
    # Not through `safe_patch`, which costs more than writing a scalar does.
    for name in vars(Mirror):
        if name.startswith("add_") and hasattr(module.LogWriter, name):
            front_end.wrap(module.LogWriter, name, partial(_router.write, front_end, name))
