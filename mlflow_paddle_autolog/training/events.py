"""What a `Training` tells its observers. Steps and epochs are numbered as in the run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ..faults import Reporter

if TYPE_CHECKING:
    from ..reports.predictions import Report

Metrics = Mapping[str, Any]


class Event:
    pass


@dataclass(frozen=True)
class StepEnded(Event):
    """For each step that comes with metrics, whether or not they are logged."""

    step: int
    metrics: Metrics


@dataclass(frozen=True)
class EpochEnded(Event):
    epoch: int
    metrics: Metrics  # with those of its evaluation


@dataclass(frozen=True)
class Evaluated(Event):
    at: int  # the epoch if the training has epochs, else the step
    scores: Metrics
    report: "Report | None" = None
    # If the front end has judged it the best: the higher the better.
    best_score: float | None = None


@dataclass(frozen=True)
class Completing(Event):
    """Training has returned, and the weights of its model are chosen."""

    at: int
    weights: bytes | None  # a sample of them, unless only the front end has them
    classes: Sequence[Any] | None  # their names


@dataclass(frozen=True)
class Completed(Event):
    """Training has returned, and its model has been logged."""


@dataclass(frozen=True)
class Ending(Event):
    """The last moment at which to log, however the training ends."""

    status: str
    error: BaseException | None = None


@dataclass(frozen=True)
class Ended(Event):
    """All is in the journal, and may not have been delivered yet."""

    status: str


E = TypeVar("E", bound=Event)


class Observers:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.by_event: dict[type[Event], list[tuple[Callable[[Any], object], str]]] = {}

    def add(self, kind: type[E], observer: Callable[[E], object], what: str) -> None:
        self.by_event.setdefault(kind, []).append((observer, what))

    def tell(self, event: Event) -> None:
        for observer, what in self.by_event.get(type(event), ()):
            with self._reporter.guard(what):
                observer(event)

    def tell_once(self, event: Event) -> None:
        """For an event that a signal handler may bring again while it is being told."""
        for observer, what in self.by_event.pop(type(event), ()):
            with self._reporter.guard(what):
                observer(event)
