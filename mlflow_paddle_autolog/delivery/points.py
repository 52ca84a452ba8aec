"""Sends metric points, leaving out those that an earlier attempt already landed."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ..internals import mlflow_store
from ..internals.mlflow_store import Point
from .destination import Destination
from .records import Record

MAX_ENTITIES = 1000
MAX_TAGS = 100


def points_of(record: Record, model_ids: dict[str, str]) -> list[Point]:
    model_id = model_ids.get(record.get("model", ""))
    time, step = record["time"], record["step"]
    # For a logged model, SQL stores would keep NaN as 0.0: a perfect loss.
    return [
        (key, value, time, step, model_id if model_id and math.isfinite(value) else None)
        for key, value in record["values"].items()
    ]


def identity(value: float, time: int, step: int) -> tuple[Any, ...]:
    """What is the same for a point before and after a store has held it."""
    stored = (
        "nan" if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
    )
    return stored, time, step


def read_history(store: Any, run_id: str, key: str) -> Iterator[Any]:
    # No page size of ours: SQL stores page by offset, and sort everything again for each page.
    token = None
    while True:
        page = store.get_metric_history(run_id, key, max_results=None, page_token=token)
        yield from page
        if not (token := getattr(page, "token", None)):
            return


class Arrivals:
    """What the store held when doubt arose.

    Sending again is not enough: the file store would keep both copies, and SQL stores refuse
    some repeated batches of a logged model's points.
    """

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        latest = mlflow_store.latest_points(destination.fetch_run())
        self._last_steps = {point.key: point.step for point in latest}
        self._histories: dict[str, set[tuple[Any, ...]]] = {}
        self._model_ends: dict[str, dict[str, tuple[int, int]]] = {}

    def missing(self, points: Sequence[Point]) -> list[Point]:
        return [point for point in points if not self._has(point)]

    def _has(self, point: Point) -> bool:
        key, value, time, step, model_id = point
        # A history is long, and is read only if the point can be in it.
        if key not in self._last_steps or step > self._last_steps[key]:
            return False
        if identity(value, time, step) not in self._history(key):
            return False
        # The store commits the run's copy and the model's one after the other.
        return model_id is None or self._model_end(model_id).get(key, (step, -1)) >= (step, time)

    def _history(self, key: str) -> set[tuple[Any, ...]]:
        if key not in self._histories:
            history = read_history(self._destination.store, self._destination.run_id, key)
            self._histories[key] = {identity(m.value, m.timestamp, m.step) for m in history}
        return self._histories[key]

    def _model_end(self, model_id: str) -> dict[str, tuple[int, int]]:
        if model_id not in self._model_ends:
            metrics = self._destination.store.get_logged_model(model_id).metrics or []
            ordered = sorted(metrics, key=lambda metric: (metric.step, metric.timestamp))
            self._model_ends[model_id] = {m.key: (m.step, m.timestamp) for m in ordered}
        return self._model_ends[model_id]
