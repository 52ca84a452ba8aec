"""A forecast from a table of recent history."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from mlflow.types import ColSpec, DataType, Schema

from ..config import Config
from ..errors import refuse
from ..graphs import Graph
from ..inputs import table_to_array
from ..networks import LoadedModel
from ..tables import as_table, missing_columns, renamed
from .base import Task
from .tensors import to_arrays


def _as_dates(given: pd.Index) -> pd.Index:
    if pd.api.types.is_numeric_dtype(given):
        raise ValueError("they are numbers")
    return pd.DatetimeIndex(pd.to_datetime(given))


def _as_integers(given: pd.Index) -> pd.Index:
    numbers = np.asarray(given.astype(float))
    if (numbers != np.floor(numbers)).any():
        raise ValueError("some are not whole")
    return pd.Index(numbers.astype("int64"))


def _window(table: pd.DataFrame, times: pd.Index, columns: list[str], need: str) -> pd.DataFrame:
    window = table[columns].reindex(times)
    if len(gaps := np.argwhere(~np.isfinite(window.to_numpy()))):
        time, column = times[gaps[0][0]], columns[gaps[0][1]]
        lack = f"Column {column!r} has no finite value" if time in table.index else "No row is"
        raise refuse(f"{lack} at {time}. The model needs {need}.")
    return window


@dataclass(frozen=True)
class Forecast(Task):
    """The history ends with the last row that has a target. Later rows have known covariates."""

    name = "forecast"

    time: str  # its column
    step: int | dict[str, Any]  # the settings of one of pandas' offsets, if the times are dates
    history: int
    skip: int
    horizon: int
    columns: dict[str, list[str]]  # by the network's input
    quantiles: list[str]
    scaling: dict[str, list[dict[str, Any]]]  # by column

    @property
    def input_columns(self) -> list[str]:
        """The targets come first."""
        return [name for names in {"past_target": [], **self.columns}.values() for name in names]

    @property
    def output_columns(self) -> dict[str, str]:
        """Each column of a forecast, and the target that it is of."""
        endings = [f"@quantile{level}" for level in self.quantiles] or [""]
        return {name + end: name for name in self.columns["past_target"] for end in endings}

    @property
    def has_dates(self) -> bool:
        return not isinstance(self.step, int)

    def _schema(self, dates: DataType, names: Any) -> Schema:
        time = ColSpec(dates if self.has_dates else DataType.long, self.time)
        return Schema([time, *(ColSpec(DataType.double, name) for name in names)])

    def input_schema(self, graph: Graph) -> Schema | None:
        return self._schema(DataType.string, self.input_columns)  # MLflow reads no dates from CSV

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        return self._schema(DataType.datetime, self.output_columns)

    def with_head(self, head: Task) -> Task:
        return self if head.name == "regression" else head  # a forecast is one

    def _by_time(self, table: pd.DataFrame) -> pd.DataFrame:
        """The model's columns as numbers, with the times as their index."""
        name, columns, are_dates = self.time, self.input_columns, self.has_dates
        table = renamed(table, [name, *columns])
        index_will_do = not (are_dates and pd.api.types.is_numeric_dtype(table.index))
        needed = columns if index_will_do else [name, *columns]
        if missing := [column for column in needed if column not in table.columns]:
            raise missing_columns(missing, [name, *columns], table.columns)
        given = pd.Index(table[name]) if name in table.columns else table.index
        try:
            times = _as_dates(given) if are_dates else _as_integers(given)
            if times.hasnans:
                raise ValueError("some are empty")
        except (ValueError, TypeError, OverflowError) as error:
            kind = "dates" if are_dates else "integers"
            raise refuse(f"Expected {kind} in column {name!r}: {str(error)[:200]}") from None
        if times.has_duplicates:
            twice = times[times.duplicated()][0]
            raise refuse(f"The time {twice} has several rows. A request holds one series.")
        values = table_to_array(table, columns).astype(float)
        return pd.DataFrame(values, times, columns).sort_index()

    def _times_around(self, last: Any) -> tuple[pd.Index, pd.Index]:
        """Those of the history that ends at `last`, and those of the forecast."""
        step, history, skip = self.step, self.history, self.skip
        ahead = 1 + skip + self.horizon
        if isinstance(step, int):
            times = pd.Index(last + step * np.arange(1 - history, ahead))
            return times[:history], times[history + skip :]
        settings = dict(step)
        offset = getattr(pd.offsets, settings.pop("offset"))(**settings)
        if not offset.is_on_offset(last):
            raise refuse(f"The history ends at {last}, which is not on the model's {offset}.")
        # Counted back, business hours land on closing time, and counted forwards on opening time.
        before = pd.date_range(end=last, periods=history + 1, freq=offset)[0]
        past = pd.date_range(before, periods=history + 1, freq=offset)[1:]
        return past, pd.date_range(last, periods=ahead, freq=offset)[1 + skip :]

    def _scaled(self, window: pd.DataFrame) -> np.ndarray:
        values = window.to_numpy(copy=True)
        for place, name in enumerate(window.columns):
            for line in self.scaling.get(name, ()):
                bounds = line["clip"] or (-np.inf, np.inf)
                values[:, place] = np.clip(values[:, place] * line["times"] + line["plus"], *bounds)
        return values

    def _inputs(self, table: pd.DataFrame, past: pd.Index, future: pd.Index) -> Any:
        history = f"a row for each of the {len(past)} steps from {past[0]} to {past[-1]}"
        for name, columns in self.columns.items():
            windows = [
                _window(table, past[-1:] if name.startswith("static") else past, columns, history)
            ]
            if name.startswith("known"):
                ahead = (
                    f"{columns} from {future[0]} to {future[-1]} too, in rows with empty targets"
                )
                windows.append(_window(table, future, columns, ahead))
            yield name, self._scaled(pd.concat(windows))[np.newaxis]

    def _as_table(self, output: np.ndarray, times: pd.Index) -> pd.DataFrame:
        # SCINet forecasts its covariates too, after the targets.
        rows = output.reshape(len(times), -1).T
        columns = {self.time: times}
        for (name, target), values in zip(self.output_columns.items(), rows, strict=False):
            values = values.astype(float)
            for line in reversed(self.scaling.get(target, ())):
                values = (values - line["plus"]) / line["times"]
            columns[name] = values
        return pd.DataFrame(columns)

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        given = request.to_frame() if isinstance(request, pd.Series) else as_table(request)
        if given is None or given.empty:
            columns = [self.time, *self.input_columns]
            raise refuse(f"Expected a table of recent history, with the columns {columns[:30]}.")
        table, targets = self._by_time(given), self.columns["past_target"]
        history = table[targets].dropna(how="all").index
        if len(history) < self.history:
            raise refuse(
                f"Too little history: the model needs {self.history} rows with values of "
                f"{targets[:10]}, and got {len(history)}."
            )
        past, future = self._times_around(history[-1])
        arrays = to_arrays(dict(self._inputs(table, past, future)), model.network.graph, config)
        return self._as_table(model.network.run(arrays)[0], future)
