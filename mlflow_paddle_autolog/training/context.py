"""What the parts and the observers of one training share."""

import enum
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..delivery.background import BackgroundJob, Wakeup
from ..options import Options
from ..runs.keys import Party
from ..runs.position import Position
from ..runs.recording import Recording
from ..runs.run import Run
from ..runs.tags import Axis
from .counter import Counter
from .events import Events
from .metrics import MetricLog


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
    # It has no end of its own, so the next training ends it, and it is noticed only at a step.
    is_loop: bool = False
    names_by: Party = "autolog"  # who chose the names of the metrics that it is given


class Context:
    """Its options, its place in the run, its ways to write there, and its events."""

    def __init__(
        self, options: Options, axis: Axis, request: RunRequest, recording: Recording
    ) -> None:
        self.options, self.request, self.recording = options, request, recording
        self.guard, self.warn = recording.reporter.guard, recording.reporter.warn
        self.events = Events(recording.reporter)
        self.metrics = MetricLog(recording, request.names_by)
        self.counter = Counter(Position(), axis)  # until the run has told where it stands
        self.thread = threading.current_thread()
        self.is_finished = False
        self._background: list[tuple[BackgroundJob[None], str]] = []
        self._background_ended = Wakeup()

    def in_background(self, work: Callable[[], object], what: str) -> None:
        """Do `work` on another thread. The end of the training waits for it."""

        def guarded() -> None:
            with self.guard(what):
                work()

        self._background.append((BackgroundJob(guarded, self._background_ended), what))

    def wait_for_background(self, seconds: float) -> None:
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
