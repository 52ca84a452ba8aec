"""`history`: reads a run back, from the store and from the spool."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import chain
from typing import Any

import mlflow
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST, TEMPORARILY_UNAVAILABLE

from .. import offline
from ..delivery import failures, targets, waiting
from ..delivery.ids import find_run
from ..delivery.points import read_history
from ..faults import describe, logger
from ..internals import mlflow_store
from ..journal import spool
from ..journal.operations import Tags
from ..journal.reader import Journal
from ..training.current import default_run, open_trainings
from . import tables
from .series import Points, RunSeries, collect, make_series

_SECONDS_TO_ASK_STORE = 5


class History:
    """A run's metrics. Each table has `step`, `epoch`, `elapsed` and a column for each metric."""

    def __init__(self, run_id: str | None, series: RunSeries) -> None:
        self.run_id = run_id
        self._series = series

    def __repr__(self) -> str:
        rows = f"{len(self.train)} steps, {len(self.eval)} evaluations, {len(self.epoch)} epochs"
        return f"<History of {self._series.name!r}: {rows}>"

    @cached_property
    def train(self) -> pd.DataFrame:
        """A row for each logged step."""
        return tables.train_table(self._series)

    @cached_property
    def eval(self) -> pd.DataFrame:
        """A row for each evaluation during training."""
        return tables.eval_table(self._series)

    @cached_property
    def epoch(self) -> pd.DataFrame:
        """A row for each epoch."""
        return tables.epoch_table(self._series)

    @property
    def summary(self) -> dict[str, float]:
        """The metrics that belong to no step: those of early stopping and of later evaluations."""
        return self._series.summary

    def plot(
        self,
        *others: "History | str | Iterable[History | str]",
        x: str | None = None,
        metrics: Sequence[str] | str | None = None,
    ) -> Any:
        """Return a matplotlib figure with a panel for each metric.

            history().plot(other_run_id, x="elapsed", metrics=["loss", "acc"])

        Args:
            *others: Histories or run ids to draw on the same panels.
            x: The horizontal axis: "step", "epoch" or "elapsed".
            metrics: The panels to draw. By default, all but minor ones such as timings.
        """
        from .figure import draw

        groups = [[each] if isinstance(each, (History, str)) else each for each in (self, *others)]
        runs = [run if isinstance(run, History) else history(run) for run in chain(*groups)]
        panels = [metrics] if isinstance(metrics, str) else metrics
        return draw([run._series for run in runs], x, panels)


def _find_run(store: Any, run: str) -> Any:
    try:
        return find_run(store, run)
    except MlflowException as error:
        if not failures.is_missing(error) and error.error_code != "INVALID_PARAMETER_VALUE":
            raise
    raise MlflowException(
        f"There is no run {run!r}, neither in {targets.storable(mlflow.get_tracking_uri())} nor "
        f"in the spool {spool.default_folder()}.",
        error_code=RESOURCE_DOES_NOT_EXIST,
    )


def _read_store(uri: str, run_id: str, points: Points) -> Any:
    store = mlflow_store.open_store(uri)
    run = _find_run(store, run_id)
    for key in run.data.metrics:
        points[key] += [
            (m.step, m.value, m.timestamp) for m in read_history(store, run.info.run_id, key)
        ]
    return run


def history(run_id: str | None = None) -> History:
    """Return the metrics of a run as a `History`.

        run = mlflow.paddle.history()
        run.epoch[["epoch", "loss_mean", "eval_loss_mean"]]
        run.plot()

    The default run is the one in progress, or else the last one.
    """
    if (wanted := default_run() if run_id is None else run_id) is None:
        raise MlflowException.invalid_parameter_value("There is no run yet. Pass `run_id`.")
    for training in open_trainings():
        training.metrics.flush()
    points: Points = defaultdict(list)
    # The spool first: what leaves it meanwhile is then found in the store.
    journals, run_id = waiting.locate(wanted)
    header = journals[0].header if journals else None
    tags: list[Tags] = []
    for operation in chain.from_iterable(journal.operations() for journal in journals):
        collect(operation, points, tags)
    uri, run = mlflow.get_tracking_uri(), None
    if run_id is not None:
        is_brief = header is not None or offline.is_forced()
        try:
            with mlflow_store.single_attempts(_SECONDS_TO_ASK_STORE) if is_brief else nullcontext():
                run = _read_store(
                    targets.with_credentials(header.tracking_uri, uri) if header else uri,
                    run_id,
                    points,
                )
        except Exception as error:
            if not (is_brief and failures.is_on_the_way(error)) and header is None:
                raise
            is_first = header and not (header.run_id or header.after)
            if not (is_first and all(map(Journal.is_whole, journals))):
                raise MlflowException(
                    f"The spool does not hold all of run {run_id}, and the store did not give the "
                    f"rest: {describe(error)}",
                    error_code=TEMPORARILY_UNAVAILABLE,
                ) from error
            logger.warning("Showing only what the spool holds of this run: %s", describe(error))
    if run is not None:
        name = run.info.run_name or run.info.run_id
        series = RunSeries(name, run.info.start_time, dict(run.data.tags))
    else:
        assert header is not None
        series = RunSeries(header.run_name, header.start_time)
    series.update({k: make_series(found).in_order() for k, found in points.items() if found}, tags)
    return History(run.info.run_id if run else run_id, series)
