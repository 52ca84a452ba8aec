"""How a training gets its run, and how it leaves it."""

import os
import sys
import threading
from collections.abc import Mapping
from typing import TypeVar

import mlflow

from ..faults import Reporter
from ..model.model_config import ready_for_saving
from ..options import Options, options_in_force
from ..runs.recording import Part, Recording
from ..runs.run import Outer, Run, RunSource, choose_run
from ..runs.tags import Axis
from ..signals.shutdown import ExitWatch, Shutdown
from ..upstream import mlflow_fluent
from .context import Context, Purpose, RunRequest
from .counter import Counter
from .events import Ended, Ending
from .outcomes import Outcome, note

Self = TypeVar("Self", bound="Lifecycle")

_SECONDS_FOR_BACKGROUND, _SECONDS_IF_KILLED = 60.0, 3.0
_NEW_TRAINING = RunRequest()

shutdown: "Shutdown[Lifecycle]" = Shutdown()
status_after = shutdown.status_after


class Lifecycle:
    """The part of `Training` that opens and ends it. A `with` block ends it with its status."""

    def __init__(
        self, front_end: str, options: Options, axis: Axis = "step", run: RunRequest = _NEW_TRAINING
    ) -> None:
        self.front_end, self.options, self.purpose = front_end, options, run.purpose
        self.reporter = Reporter(options.silent)
        self.guard, self.warn = self.reporter.guard, self.reporter.warn
        self._pid = os.getpid()
        self._error: BaseException | None = None
        self.run, part, is_reopened = self._find_run(run)
        self._recording = Recording(self.run, part, self.reporter)
        self.context = Context(options, axis, run, self._recording)
        self.events, self.thread = self.context.events, self.context.thread
        self.owns_run = self._recording.part is Part.OWNER
        shutdown.watch(self)
        try:
            self._open(axis, run.name if is_reopened else None)
        except BaseException as error:
            self.finish(status_after(error), patience=0)
            raise

    @classmethod
    def current(cls: type[Self], *, on_any_thread: bool = False) -> Self | None:
        """The innermost training that this thread has open, or else any thread's newest."""
        newest, thread = None, threading.current_thread()
        for training in shutdown.open[::-1]:
            if isinstance(training, cls) and not training.context.is_finished:
                if training.thread is thread:
                    return training
                newest = newest or training
        return newest if on_any_thread else None

    def _find_run(self, request: RunRequest) -> tuple[Run, Part, bool]:
        if request.purpose is Purpose.EVALUATION and request.earlier:
            return request.earlier, Part.ADDITION, False
        if (outer := Lifecycle.current()) and outer.context.request.is_loop:
            outer.finish("FINISHED")
        active, outer = mlflow.active_run(), Lifecycle.current()
        active_id = active.info.run_id if active else None
        as_outer = outer._as_outer(active_id, request) if outer else None
        source = choose_run(active_id, as_outer, can_resume=request.earlier is not None)
        if outer and outer.purpose is Purpose.STANDBY:
            patience = None if outer._recording.client.stored_run else 0
            outer._end("FINISHED", patience, None, sets_status=source is not RunSource.HANDED_OVER)
        if source is RunSource.ACTIVE:
            return Run.started_by_user(active), Part.GUEST, False
        if outer and source is RunSource.OUTER:
            return outer.run, Part.ADDITION, False
        if outer and source is RunSource.HANDED_OVER:
            return outer.run, Part.OWNER, True
        if request.earlier and source is RunSource.EARLIER:
            return request.earlier, Part.OWNER, True
        return Run.new(self.options.extra_tags, request.name, request.start_time), Part.OWNER, False

    def _as_outer(self, active_id: str | None, inner: RunRequest) -> Outer:
        run_id = active_id if self.is_in_run(active_id) else self.run_id
        # What a loop wrote before its first step is its own.
        has_metrics = bool(self.context.metrics.latest) and not inner.is_loop
        return Outer(run_id, self.purpose is Purpose.STANDBY, self.owns_run, has_metrics)

    def _open(self, axis: Axis, new_name: str | None) -> None:
        note(Outcome.TRAINING)
        if self.context.request.is_loop:
            note(Outcome.LOOP)
        recording = self._recording
        with self.guard("the run"):
            recording.open(self.options.extra_tags, activates=self.purpose is Purpose.TRAINING)
            if self.purpose is not Purpose.EVALUATION:
                recording.describe_training(self.front_end, axis)
            if new_name:
                recording.set_given_tags({"mlflow.runName": new_name})
        if self.purpose is Purpose.TRAINING:
            recording.count_training()
            # Only now, since opening a resumed run tells where it stands.
            self.context.counter = Counter(self.run.position, axis)
            if self.run.is_position_known:
                recording.save_position()

    @property
    def is_finished(self) -> bool:
        return self.context.is_finished

    @property
    def run_id(self) -> str | None:
        return self._recording.run_id

    def is_in_run(self, run_id: str | None) -> bool:
        return run_id in self._recording.run_ids

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.finish_after(error)

    def end_with_script(self) -> None:
        """Say that nothing else may end it, so that the script's exit status must be learnt."""
        watch = ExitWatch(shutdown)
        self.events.subscribe(Ended, lambda _: watch.undo(), "the script's exit status")

    def finish_after(self, error: BaseException | None) -> None:
        """End a training that raised this error, or none."""
        self._error = error
        self.finish(status_after(error))

    def announce(self, status: str, seconds: float) -> None:
        """Tell the store of a status that may yet change."""
        self.context.metrics.flush()
        if not self.is_finished:
            self._recording.set_status(status)
        self._recording.client.flush(seconds, limit=seconds)

    def finish(
        self, status: str, patience: float | None = None, end_time: int | None = None
    ) -> None:
        """End the training, and wait for delivery. `patience` shortens `flush_timeout`."""
        self._end(status, patience, end_time, sets_status=True)

    def _end(
        self, status: str, patience: float | None, end_time: int | None, *, sets_status: bool
    ) -> None:
        if os.getpid() != self._pid or self not in shutdown.open:
            return
        try:
            if not self.is_finished:
                self._write_ending(status, end_time, sets_status)
        finally:
            timeout = self.options.flush_timeout
            self._leave(timeout if patience is None else min(timeout, patience))

    def _write_ending(self, status: str, end_time: int | None, sets_status: bool) -> None:
        context, metrics = self.context, self.context.metrics
        try:
            metrics.flush()
            error, self._error = self._error or sys.exc_info()[1], None
            self.events.tell(Ending(status, error), once=True)
            metrics.flush()
            is_killed = status == "KILLED"
            context.wait_for_background(
                _SECONDS_IF_KILLED if is_killed else _SECONDS_FOR_BACKGROUND
            )
            self.events.tell(Ended(status), once=True)
        finally:
            context.is_finished = True
            self.events.observers.clear()  # they may hold the network
            metrics.watch_steps = None
            with self.guard("the run's status"):
                metrics.flush()
                context.counter.end(status == "FINISHED")
                self._recording.save_position()
                if sets_status:
                    self._recording.set_status(status, end_time)

    def _leave(self, patience: float) -> None:
        try:
            with self.guard("the end of the run"):
                self._recording.leave(patience)
        finally:
            shutdown.unwatch(self)
            with self.guard("the end of the run"):
                self._recording.release()


def default_run() -> str | None:
    """The id, or else the key, of the run in progress or the last one."""
    if active := mlflow.active_run():
        return active.info.run_id
    training, last_id = Lifecycle.current(), mlflow_fluent.last_run_id()
    run = training.run if training else None if last_id else Run.latest
    return run.copy.id if run else last_id


def options_for_one_training(defaults: Options, changes: Mapping[str, object]) -> Options:
    """Apply a callback's or a Tracker's options. `safe_patch` sees only `autolog`'s `exclusive`."""
    options = ready_for_saving(defaults.updated(changes))
    stays_out = changes.get("exclusive") and mlflow.active_run() and not Lifecycle.current()
    return options.updated({"disable": True}) if stays_out else options


def warn_of_idle_options(changes: Mapping[str, object], owner: str, *others: str) -> None:
    """For those that were given to a callback or a Tracker, which cannot act on them."""
    in_force = options_in_force() or Options()
    warn = Reporter(bool(changes.get("silent", in_force.silent))).warn
    for name in filter(changes.get, ("log_loops", "log_visualdl")):  # they patch the whole process
        if not getattr(in_force, name):
            warn(f"{name} has no effect on a {owner}. Pass it to mlflow.paddle.autolog.")
    for name in filter(changes.get, others):
        warn(f"{name} has no effect on a {owner}, which sees no predictions.")
