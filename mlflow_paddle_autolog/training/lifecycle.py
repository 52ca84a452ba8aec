"""How a training gets its run, and how it leaves it."""

import enum
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import mlflow

from ..delivery.tasks import Bell, Task
from ..faults import Reporter
from ..options import Options
from ..runs.choice import Outer, Source, choose_run
from ..runs.keys import Party
from ..runs.meanings import Axis
from ..runs.position import Position
from ..runs.recording import Part, Recording
from ..runs.run import Run
from .counter import Counter
from .current import current_training, shutdown, status_after
from .events import E, Ended, Ending, Observers
from .metrics import MetricLog
from .outcomes import Outcome, note

Self = TypeVar("Self", bound="Lifecycle")

_SECONDS_FOR_BACKGROUND = 60.0
_SECONDS_FOR_BACKGROUND_IF_KILLED = 3.0


class Purpose(enum.Enum):
    TRAINING = "a training, which counts as one of its run's"
    EVALUATION = "an evaluation after training, which adds to that run and does not end it"
    STANDBY = "records that no training asked for; the next training ends it or takes its run"


@dataclass(frozen=True)
class RunRequest:
    purpose: Purpose = Purpose.TRAINING
    name: str | None = None  # for a run that is made
    start_time: int | None = None  # likewise
    earlier: Run | None = None  # to go on with, instead of making one
    is_import: bool = False  # it trained elsewhere, so this process says nothing about it
    gives_way: bool = False  # it has no end of its own, and the next training ends it
    names_by: Party = "autolog"  # who chose the names of the metrics that it is given


class Lifecycle:
    """The part of `Training` that opens and ends it. A `with` block ends it with its status."""

    def __init__(self, front_end: str, options: Options, axis: Axis, request: RunRequest) -> None:
        self.front_end = front_end
        self.options = options
        self.axis = axis
        self.purpose = request.purpose
        self.thread = threading.current_thread()
        self.is_finished = False
        self._pid = os.getpid()
        self._reporter = reporter = Reporter(options.silent)
        self.guard, self.warn, self.report_fault = reporter.guard, reporter.warn, reporter.report
        self._observers = Observers(reporter)
        self._gives_way = request.gives_way
        self._background: list[tuple[Task[None], str]] = []
        self._background_ended = Bell()
        self._error: BaseException | None = None

        run, part, is_reopened = self._find_run(request)
        self.recording = Recording(run, part, reporter)
        self.metrics = MetricLog(self.recording, request.names_by)
        self._counter = Counter(Position())
        shutdown.watch(self)  # type: ignore[arg-type]
        try:
            self._open(request.name if is_reopened else None)
        except BaseException as error:
            self.finish(status_after(error), patience=0)
            raise

    def _find_run(self, request: RunRequest) -> tuple[Run, Part, bool]:
        if request.purpose is Purpose.EVALUATION and request.earlier:
            return request.earlier, Part.ADDITION, False
        if (outer := current_training()) and outer._gives_way:
            outer.finish("FINISHED")
        active, outer = mlflow.active_run(), current_training()
        source = choose_run(
            active.info.run_id if active else None,
            outer._as_outer(active and active.info.run_id) if outer else None,
            can_resume=request.earlier is not None,
        )
        if outer and outer.purpose is Purpose.STANDBY:
            patience = None if outer.recording.client.stored_run else 0
            outer._end("FINISHED", patience, None, sets_status=source is not Source.HANDED_OVER)
        if source is Source.ACTIVE:
            return Run.started_by_user(active), Part.GUEST, False
        if outer and source is Source.OUTER:
            return outer.recording.run, Part.ADDITION, False
        if outer and source is Source.HANDED_OVER:
            return outer.recording.run, Part.OWNER, True
        if request.earlier and source is Source.EARLIER:
            return request.earlier, Part.OWNER, True
        return Run.new(self.options.extra_tags, request.name, request.start_time), Part.OWNER, False

    def _as_outer(self, active_run_id: str | None) -> Outer:
        run_id = active_run_id if self.is_in_run(active_run_id) else self.run_id
        is_standby = self.purpose is Purpose.STANDBY
        return Outer(run_id, is_standby, self.owns_run, bool(self.metrics.latest))

    def _open(self, new_name: str | None) -> None:
        note(Outcome.TRAINING)
        recording = self.recording
        with self.guard("the run"):
            recording.open(self.options.extra_tags, activates=self.purpose is Purpose.TRAINING)
            if self.purpose is not Purpose.EVALUATION:
                recording.describe_training(self.front_end, self.axis)
            if new_name:
                recording.set_given_tags({"mlflow.runName": new_name})
        if self.purpose is Purpose.TRAINING:
            recording.count_training()
            # Only now, since opening a resumed run tells where it stands.
            self._counter = Counter(recording.run.position)
            if recording.run.is_position_known:
                recording.save_position()

    @property
    def run_id(self) -> str | None:
        return self.recording.run_id

    def is_in_run(self, run_id: str | None) -> bool:
        return run_id in self.recording.run_ids

    @property
    def run_name(self) -> str:
        return self.recording.run.header.run_name

    @property
    def owns_run(self) -> bool:
        return self.recording.part is Part.OWNER

    @property
    def is_delivered(self) -> bool:
        """For a training that has finished: whether the store has all of it."""
        return not self.recording.run.has_undelivered_data

    def subscribe(self, event: type[E], observer: Callable[[E], object], what: str) -> None:
        """Call `observer` at each such event. If it raises, the warning says `what` was lost."""
        self._observers.add(event, observer, what)

    def in_background(self, work: Callable[[], object], what: str) -> None:
        """Do `work` on another thread. The end of the training waits for it."""

        def guarded() -> None:
            with self.guard(what):
                work()

        self._background.append((Task(guarded, self._background_ended), what))

    def _wait_for_background(self, status: str) -> None:
        seconds = (
            _SECONDS_FOR_BACKGROUND_IF_KILLED if status == "KILLED" else _SECONDS_FOR_BACKGROUND
        )
        until = time.monotonic() + seconds
        if not all(task.is_done for task, _ in self._background):
            self.recording.client.hurry()
        for task, what in self._background:
            while not task.is_done and time.monotonic() < until:
                self._background_ended.wait(0.2)
            if not task.is_done:
                self.warn(
                    f"The run lacks {what}, which was not ready {seconds:g} s after training."
                )
        self._background.clear()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.finish_after(error)

    def finish_after(self, error: BaseException | None) -> None:
        """End a training that raised this error, or none."""
        self._error = error
        self.finish(status_after(error))

    def announce(self, status: str, seconds: float) -> None:
        """Tell the store of a status that may yet change."""
        self.metrics.flush()
        if not self.is_finished:
            self.recording.set_status(status)
        self.recording.client.flush(seconds, limit=seconds)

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
        try:
            self.metrics.flush()
            error, self._error = self._error or sys.exc_info()[1], None
            self._observers.tell_once(Ending(status, error))
            self.metrics.flush()
            self._wait_for_background(status)
            self._observers.tell_once(Ended(status))
        finally:
            self.is_finished = True
            self._observers.by_event.clear()  # they may hold the network
            self.metrics.watch_steps = None
            with self.guard("the run's status"):
                self.metrics.flush()
                self._counter.end(status == "FINISHED")
                self.recording.save_position()
                if sets_status:
                    self.recording.set_status(status, end_time)

    def _leave(self, patience: float) -> None:
        try:
            with self.guard("the end of the run"):
                self.recording.leave(patience)
        finally:
            shutdown.unwatch(self)  # type: ignore[arg-type]
            with self.guard("the end of the run"):
                self.recording.release()
