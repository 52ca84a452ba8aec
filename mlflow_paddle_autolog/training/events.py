"""What a `Training` tells its observers. Steps and epochs are numbered as in the run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ..faults import Reporter

if TYPE_CHECKING:
    from ..model.state import TrainState
    from ..reports.predictions import Report

Metrics = Mapping[str, Any]


@dataclass
class Began:
    state: "TrainState | None"  # None if no network trains in this process


@dataclass
class StepEnded:
    """For each step that comes with metrics, whether or not they are logged."""

    step: int
    metrics: Metrics


@dataclass
class EpochEnded:
    epoch: int
    metrics: Metrics  # with those of its evaluation


@dataclass
class Evaluated:
    at: int  # the epoch if the training has epochs, else the step
    scores: Metrics
    report: "Report | None" = None
    weights: bytes | None = None  # a sample of them, if there is a report
    candidates: Collection[int] = ()  # the evaluations whose weights the model may still get


@dataclass
class LayerDiverged:
    layer: str
    note: str  # a sentence for the warning


@dataclass
class CurvesWanted:
    interval: float = 2.0
    x: str | None = None


@dataclass
class WeightsChosen:
    """Those that become a model."""

    at: int
    weights: bytes | None  # a sample of them, unless only the front end has them
    classes: Sequence[object] | None  # their names
    model: str | None  # its key, if it has been made


@dataclass
class Reported:
    """The run has an evaluation report of the chosen weights."""


@dataclass
class Completed:
    """Training has returned, and its model has been logged."""


@dataclass
class Failed:
    """The front end knows more of why it failed than its exception says."""

    message: str


@dataclass
class Ending:
    """The last moment at which to log, however the training ends."""

    status: str
    error: BaseException | None = None


@dataclass
class Ended:
    """All is in the journal, and may not have been delivered yet."""

    status: str


E = TypeVar("E")


class Events:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.observers: dict[type, list[tuple[Callable[[Any], object], str]]] = {}

    def subscribe(self, kind: type[E], observer: Callable[[E], object], what: str) -> None:
        """Call `observer` at each such event. If it raises, the warning says `what` was lost."""
        self.observers.setdefault(kind, []).append((observer, what))

    def tell(self, event: object, *, once: bool = False) -> None:
        """`once` is for an event that a signal handler may bring again while it is being told."""
        find = self.observers.pop if once else self.observers.get
        for observer, what in find(type(event), []):
            with self._reporter.guard(what):
                observer(event)
