"""`history`: reads a run back, from the store and from the spool."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from ..runs.reader import RunReader
from ..training.lifecycle import default_run, shutdown
from . import tables
from .series import RunSeries, make_series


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


def history(run_id: str | None = None) -> History:
    """Return the metrics of a run as a `History`.

        run = mlflow.paddle.history()
        run.epoch[["epoch", "loss_mean", "eval_loss_mean"]]
        run.plot()

    The default run is the one in progress, or else the last one.
    """
    if (wanted := default_run() if run_id is None else run_id) is None:
        raise MlflowException.invalid_parameter_value("There is no run yet. Pass `run_id`.")
    for training in list(shutdown.open):
        training.context.metrics.flush()
    reader = RunReader(wanted)
    points, tags = reader.metrics()
    if run := reader.answered:
        series = RunSeries(run.info.run_name or run.info.run_id, run.info.start_time, tags)
    else:
        assert reader.header
        series = RunSeries(reader.header.run_name, reader.header.start_time, tags)
    series.update({k: make_series(found).in_order() for k, found in points.items() if found}, [])
    return History(run.info.run_id if run else reader.run_id, series)
