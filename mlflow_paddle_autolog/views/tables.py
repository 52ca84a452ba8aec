"""A run's metrics as tables."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .series import RunSeries, whole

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
