"""`history`: reads a run back, from the store and from the spool."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from ..runs.reader import RunReader
from ..training.lifecycle import default_run, shutdown
from .series import RunSeries, make_series, whole

_LEADING = ["step", "epoch", "elapsed"]


def _table(run: RunSeries, keys: Iterable[str], unit: str) -> pd.DataFrame:
    # `step` and `epoch` are logged as metrics too, but here they name the axes.
    chosen = {key: series for key in sorted(keys) if (series := run.on_axis(key, unit))}
    if not chosen:
        return pd.DataFrame(columns=_LEADING)
    positions = np.unique(np.concatenate([series.steps for series in chosen.values()]))
    times = np.zeros(len(positions), "int64")
    columns: dict[str, np.ndarray] = {}
    for key, series in chosen.items():
        rows = np.searchsorted(positions, series.steps)
        times[rows] = np.maximum(times[rows], series.times)
        if (name := run.column(key)) not in _LEADING:
            columns[name] = np.full(len(positions), np.nan)
            columns[name][rows] = series.values
    axes = {}
    for axis in ("step", "epoch"):
        converted = run.convert(positions, unit, axis)
        axes[axis] = np.nan if converted is None else whole(converted)
    return pd.DataFrame({**axes, "elapsed": run.elapsed(times), **columns})


def train_table(run: RunSeries) -> pd.DataFrame:
    table = _table(run, run.keys_of("train"), "step")
    if len(table):
        seconds = table["elapsed"].diff()
        table["steps_per_sec"] = table["step"].diff() / seconds.where(seconds > 0)
    return table


def eval_table(run: RunSeries) -> pd.DataFrame:
    return _table(run, run.keys_of("eval"), run.axis)


def _epochs_from_steps(run: RunSeries) -> pd.DataFrame:
    train = train_table(run).dropna(subset="epoch")
    if train.empty:
        return pd.DataFrame(columns=_LEADING)
    how = {name: "max" if name in _LEADING else "mean" for name in train if name != "epoch"}
    table = train.groupby("epoch").agg(how)
    evaluations = eval_table(run).drop(columns=["step", "elapsed"])
    if len(evaluations):
        table = table.join(evaluations.groupby("epoch").last())
    return table.reset_index()[[*_LEADING, *(name for name in table if name not in _LEADING)]]


def _epochs_between_rows(table: pd.DataFrame) -> np.ndarray:
    return np.diff(table["epoch"], prepend=table["epoch"].iloc[0] - 1)


def epoch_table(run: RunSeries) -> pd.DataFrame:
    by_epoch = run.axis == "epoch"
    table = (
        _table(run, run.keys_of("epoch", "eval"), "epoch") if by_epoch else _epochs_from_steps(run)
    )
    if len(table) and "epoch_time" not in table:
        seconds = np.diff(table["elapsed"], prepend=0) / _epochs_between_rows(table)
        table["epoch_time"] = np.where(seconds >= 0, seconds, np.nan)  # a clock was set back
    if len(table) and "steps_per_sec" not in table:
        steps = np.diff(table["step"], prepend=-1) / _epochs_between_rows(table)
        table["steps_per_sec"] = steps / table["epoch_time"].where(table["epoch_time"] > 0)
    return table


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
        return train_table(self._series)

    @cached_property
    def eval(self) -> pd.DataFrame:
        """A row for each evaluation during training."""
        return eval_table(self._series)

    @cached_property
    def epoch(self) -> pd.DataFrame:
        """A row for each epoch."""
        return epoch_table(self._series)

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
