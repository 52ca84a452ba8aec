"""Sends metric points, leaving out those that an earlier attempt already landed."""

import math
import sys
from collections.abc import Iterator, Mapping

from mlflow.entities import Metric
from mlflow.store.tracking.abstract_store import AbstractStore

from ..journal.operations import Points
from ..upstream import mlflow_store
from ..upstream.mlflow_store import Point
from .destination import Destination

MAX_ENTITIES = 1000
MAX_TAGS = 100
STORABLE = range(-(2**63), 2**63)  # for a step or a time


def points_of(points: Points, model_ids: dict[str, str]) -> list[Point]:
    model_id = model_ids.get(points.model or "")
    time, step, dataset = points.time, points.step, points.dataset
    # For a logged model, SQL stores would keep NaN as 0.0: a perfect loss.
    return [
        (key, value, time, step, model_id if model_id and math.isfinite(value) else None, dataset)
        for key, value in points.values.items()
    ]


def identity(value: float, time: int, step: int) -> tuple[float | str, int, int]:
    """What is the same for a point before and after a store has held it."""
    stored = (
        "nan" if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
    )
    return stored, time, step


def read_history(store: AbstractStore, run_id: str, key: str) -> Iterator[Metric]:
    # No page size of ours: SQL stores page by offset, and sort everything again for each page.
    token = None
    while True:
        page = store.get_metric_history(run_id, key, max_results=None, page_token=token)
        yield from page
        if not (token := getattr(page, "token", None)):
            return


def has_arrived(to: Destination, point: Point) -> bool:
    """Whether an attempt that left no receipt landed this point.

    Sending again is not enough: the file store would keep both copies, and SQL stores refuse
    some repeated batches of a logged model's points.
    """
    key, value, time, step, model_id, _ = point
    # A history is long, and is read only if the point can be in it.
    if step > to.retries.ask("last steps", lambda: _last_steps(to)).get(key, -math.inf):
        return False
    history = to.retries.ask(("history", key), lambda: _identities(to, key))
    if identity(value, time, step) not in history:
        return False
    if model_id is None:
        return True
    # The store commits the run's copy and the model's one after the other.
    ends = to.retries.ask(("model", model_id), lambda: _ends_of_model(to, model_id))
    return ends.get(key, (step, -1)) >= (step, time)


def _last_steps(to: Destination) -> Mapping[str, float]:
    run = to.fetch_run()
    return mlflow_store.last_steps(run) or dict.fromkeys(run.data.metrics, math.inf)


def _identities(to: Destination, key: str) -> set[tuple[float | str, int, int]]:
    return {identity(m.value, m.timestamp, m.step) for m in read_history(to.store, to.run_id, key)}


def _ends_of_model(to: Destination, model_id: str) -> dict[str, tuple[int, int]]:
    metrics = to.store.get_logged_model(model_id).metrics or []
    ordered = sorted(metrics, key=lambda metric: (metric.step, metric.timestamp))
    return {metric.key: (metric.step, metric.timestamp) for metric in ordered}
