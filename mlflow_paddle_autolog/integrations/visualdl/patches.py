"""Patches `LogWriter`, and chooses the run that each record goes to."""

import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import mlflow

from ...faults import Reporter
from ...options import Options
from ...tracking import endings, ranks
from ...tracking.recorder import Recorder, current
from ..patching import FrontEnd, options_in_force, start_recording
from .mirror import Mirror, Trail

# These write to VisualDL what their own adapters already log.
_COVERED = ("paddle.hapi.", "paddlenlp.trainer.", "paddleformers.trainer.", "paddleseg.core.train")
_lock = threading.RLock()
_mirrors: "weakref.WeakKeyDictionary[Recorder, Mirror]" = weakref.WeakKeyDictionary()
_trails: dict[str, Trail] = {}  # of our runs that have ended, by logdir


def _trail_to_resume(logdir: str, tag: Any, step: int | None) -> Trail | None:
    """A writer that is opened anew in each epoch goes on; a new training starts its steps again."""
    if step is None or (trail := _trails.get(logdir)) is None:
        return None
    last = trail.steps.get((logdir, tag), max(trail.steps.values()) - 1)
    return trail if step > last else None


def _is_ours(recorder: Recorder) -> bool:
    return recorder.front_end == "visualdl"


def _recorder_for(options: Options, find_trail: Callable[[], Trail | None]) -> Recorder | None:
    # Writers are often used from other threads than the one that trains.
    recorder = current() or next(reversed(endings.open_recordings()), None)
    active = mlflow.active_run()
    if recorder and _is_ours(recorder) and recorder.thread is threading.current_thread():
        has_moved = active.info.run_id != recorder.run_id if active else not recorder.owns_run
        if has_moved:
            recorder.finish("FINISHED")
            recorder = None
    if recorder is None and not (options.exclusive and active):
        trail = None if active else find_trail()
        recorder = start_recording(
            "visualdl",
            options,
            axis="step",
            is_training=False,
            stands_by=True,
            resumes=trail and trail.state,
        )
        if trail:
            _mirrors[recorder] = Mirror(recorder, trail)
    return recorder


def _mirrored(name: str, original: Callable[..., Any], front_end: FrontEnd) -> Callable[..., Any]:
    @functools.wraps(original)
    def write(writer: Any, *args: Any, **kwargs: Any) -> Any:
        options = options_in_force()
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not (options and options.log_visualdl and ranks.is_logging_rank()) or caller.startswith(
            _COVERED
        ):
            return original(writer, *args, **kwargs)
        result = original(writer, *args, **kwargs)
        with _lock, Reporter(options.silent).guard("VisualDL's data"):
            logdir = os.path.abspath(writer.logdir)

            def find_trail() -> Trail | None:
                given = inspect.signature(original).bind(writer, *args, **kwargs).arguments
                return _trail_to_resume(logdir, given.get("tag"), given.get("step"))

            if front_end.may_be_logged(options) and (
                recorder := _recorder_for(options, find_trail)
            ):
                if recorder not in _mirrors:
                    _mirrors[recorder] = Mirror(recorder)
                _mirrors[recorder].writers.add(writer)
                _mirrors[recorder].logdir = logdir
                with recorder.guard(f"VisualDL's {name}"):
                    getattr(_mirrors[recorder], name)(*args, **kwargs)
        return result

    return write


def _end_with_last_writer(writer: Any, error: BaseException | None) -> None:
    with _lock:
        for recorder, mirror in list(_mirrors.items()):
            if writer in mirror.writers:
                mirror.writers.discard(writer)
                if _is_ours(recorder) and not mirror.writers:
                    recorder.finish(endings.status_after(error))
                    if recorder.owns_run and error is None:
                        _trails.update({logdir: mirror.trail for logdir, _ in mirror.trail.steps})


def install(module: Any, front_end: FrontEnd) -> None:
    """Patched once and for good: `safe_patch` costs more than writing a scalar does."""
    writer = module.LogWriter
    if hasattr(writer.close, "__wrapped__"):
        return
    close = writer.close

    @functools.wraps(close)
    def close_and_end(self: Any) -> None:
        close(self)
        # Leaving a `with` block, or a `finally`, closes the writer while the error is in flight.
        _end_with_last_writer(self, sys.exc_info()[1])

    writer.close = close_and_end
    for name in vars(Mirror):
        if name.startswith("add_") and hasattr(writer, name):
            setattr(writer, name, _mirrored(name, getattr(writer, name), front_end))
