"""Turns a training's raw values into points in the journal."""

import math
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from time import monotonic_ns
from typing import Any

from ..journal.operations import Points
from ..runs.keys import Party
from ..runs.params import flatten
from ..runs.recording import Recording
from ..runs.scalars import holds_one_number, to_number
from ..runs.tags import Meaning
from ..split_tensors import REASON, holds_split
from .deferred import Deferred
from .events import Metrics

ReadMetrics = Callable[[], Metrics]

BY_STEP = Meaning("step", "train")

# The values, their step and time, the steady clock's reading, whether to log them, and the names
# of those that the plugin has added.
_Held = tuple[dict[str, Any] | ReadMetrics, int, int | None, int, bool, Collection[str]]


def flat_copy(metrics: Metrics) -> tuple[dict[str, Any], bool]:
    """The metrics under dotted names, and whether all were plain numbers, which cannot change."""
    for name, value in metrics.items():
        if type(name) is not str or (type(value) is not float and type(value) is not int):
            return dict(flatten(metrics)), False
    return dict(metrics), True


def snapshot(metrics: Metrics) -> dict[str, Any]:
    """Copy the values, since a loop may change a running total in place. Tensors are not read."""
    tensor = getattr(sys.modules.get("paddle"), "Tensor", None)
    copies = {}
    for name, value in metrics.items():
        if isinstance(value, (list, tuple)) and len(value) == 1:
            value = value[0]
        if type(value) is float:
            copies[name] = value
        elif tensor and isinstance(value, tensor) and holds_one_number(value):
            copies[name] = value.detach().clone()
        else:
            copies[name] = value if (number := to_number(value)) is None else number
    return copies


class MetricLog:
    def __init__(self, recording: Recording, names_by: Party) -> None:
        self._recording = recording
        self._clock = recording.run.clock
        self.keys, self._own_keys = map(recording.metric_keys, (names_by, "autolog"))
        self._claimed: set[str] = set()
        self._steps = Deferred(self._log_held, self._write_held)
        self.flush = self._steps.flush
        self.latest: dict[str, Points] = {}  # by key: the last points that it was in
        # Gets every step's numbers, logged or not, and mostly on another thread than the loop's.
        self.watch_steps: Callable[[int, dict[str, float]], None] | None = None

    def log(
        self,
        metrics: Metrics,
        at: int,
        meaning: Meaning,
        *,
        time: int | None = None,
        model: str | None = None,
    ) -> Points | None:
        """With `model`, they are that logged model's metrics too, which is slower to store."""
        self._recording.activate_run()
        points = self._buffer(metrics, at, meaning, time or self._recording.now(), model)
        self._recording.journal.flush()
        return points

    def log_aside(
        self, values: dict[str, float], at: int, meaning: Meaning, model: str | None = None
    ) -> Points | None:
        """For an observer's numbers, from any thread. No model that is logged later gets them."""
        if not (values := {key: value for key, value in values.items() if math.isfinite(value)}):
            return None
        keyed, time = self._own_keys.applied_to(values), self._recording.now()
        points = Points(time=time, step=at, values=keyed, model=model)
        self._recording.log_points(points, meaning)
        self._recording.journal.flush()
        return points

    def log_step_soon(
        self,
        metrics: dict[str, Any] | ReadMetrics,
        step: int,
        time: int | None = None,
        is_logged: bool = True,
        added: Collection[str] = (),
    ) -> None:
        """Another thread reads the metrics, so they must not change. All are watched."""
        if is_logged and type(metrics) is dict and not self._claimed.issuperset(metrics):
            self._claimed.update(metrics)
            self._keyed(metrics, added)  # now, so that no race decides whose a key is
        self._steps.add((metrics, step, time, monotonic_ns(), is_logged, added))

    def _keyed(self, metrics: Metrics, added: Collection[str]) -> dict[str, Any]:
        if not added:
            return self.keys.applied_to(metrics)
        given = self.keys.applied_to({k: v for k, v in metrics.items() if k not in added})
        return given | self._own_keys.applied_to({k: metrics[k] for k in added if k in metrics})

    def _log_held(self, held: _Held) -> None:
        given, step, time, steady, is_logged, added = held
        try:
            metrics = given() if callable(given) else given
            if is_logged:
                self._buffer(metrics, step, BY_STEP, time or self._clock.at(steady), None, added)
            elif watch := self.watch_steps:
                numbers = ((key, to_number(value)) for key, value in metrics.items())
                watch(step, {key: number for key, number in numbers if number is not None})
        except Exception as error:
            self._recording.reporter.report("the training metrics", error)

    def _write_held(self) -> None:
        self._clock.now()  # lets it follow a system clock that has gone forward
        self._recording.journal.flush()

    def _buffer(
        self,
        metrics: Metrics,
        at: int,
        meaning: Meaning,
        time: int,
        model: str | None,
        added: Collection[str] = (),
    ) -> Points | None:
        values = {}
        for key, value in self._keyed(metrics, added).items():
            if (number := value if type(value) is float else to_number(value)) is not None:
                values[key] = number
            elif holds_split(value):
                self._recording.reporter.warn(
                    f"Metric {key!r} is not logged, nor is any other tensor that is {REASON}. To "
                    "log its value, call `.numpy()` on every rank.",
                    topic="split metric",
                )
            else:
                shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
                message = f"Metric {key!r} is not a scalar (a {type(value).__name__}{shape})"
                self._recording.reporter.warn(
                    f"{message}, so it is not logged.", topic=f"scalar {key}"
                )
        if not values:
            return None
        points = Points(time=time, step=int(at), values=values, model=model)
        self._recording.log_points(points, meaning)
        self.latest.update(dict.fromkeys(values, points))
        if meaning is BY_STEP and (watch := self.watch_steps):
            watch(points.step, values)
        return points

    def latest_points(self, at: int | None = None) -> list[Points]:
        """The last point of each metric: all of them, or those that lie at one step."""
        self.flush()
        return [
            replace(points, values={key: points.values[key]})
            for key, points in self.latest.copy().items()
            if at in (None, points.step)
        ]

    def link(self, logged: Iterable[Points], model: str) -> None:
        """Give a model points that the run already has. MLflow does so by sending them again."""
        for points in logged:
            if all(map(math.isfinite, points.values.values())):
                self._recording.journal.buffer(replace(points, model=model))
        self._recording.journal.flush()
