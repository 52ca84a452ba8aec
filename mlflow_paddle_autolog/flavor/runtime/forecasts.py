"""Forecasts from a table of recent history, as the manifest's `forecast` describes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .engines import Arrays
from .errors import refuse
from .inputs import as_table, table_to_array

Forecast = Mapping[str, Any]


def input_columns(forecast: Forecast) -> list[str]:
    """The targets come first."""
    by_input = {"past_target": [], **forecast["columns"]}
    return [name for names in by_input.values() for name in names]


def output_columns(forecast: Forecast) -> dict[str, str]:
    """Each column of a forecast, and the target that it is of."""
    endings = [f"@quantile{level}" for level in forecast["quantiles"]] or [""]
    return {name + end: name for name in forecast["columns"]["past_target"] for end in endings}


def has_dates(forecast: Forecast) -> bool:
    return not isinstance(forecast["step"], int)


def _as_dates(given: pd.Index) -> pd.Index:
    if pd.api.types.is_numeric_dtype(given):
        raise ValueError("they are numbers")
    return pd.DatetimeIndex(pd.to_datetime(given))


def _as_integers(given: pd.Index) -> pd.Index:
    numbers = np.asarray(given.astype(float))
    if (numbers != np.floor(numbers)).any():
        raise ValueError("some are not whole")
    return pd.Index(numbers.astype("int64"))


def _by_time(table: pd.DataFrame, forecast: Forecast) -> pd.DataFrame:
    """The model's columns as numbers, with the times as their index."""
    name, columns, are_dates = forecast["time"], input_columns(forecast), has_dates(forecast)
    table = table.rename(columns=str)
    index_will_do = not (are_dates and pd.api.types.is_numeric_dtype(table.index))
    needed = columns if index_will_do else [name, *columns]
    if missing := [column for column in needed if column not in table.columns]:
        raise refuse(f"Missing columns {missing[:10]}; the model takes {[name, *columns][:30]}.")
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


def _times_around(last: Any, forecast: Forecast) -> tuple[pd.Index, pd.Index]:
    """Those of the history that ends at `last`, and those of the forecast."""
    step, history, skip = forecast["step"], forecast["history"], forecast["skip"]
    ahead = 1 + skip + forecast["horizon"]
    if not has_dates(forecast):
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


def _window(table: pd.DataFrame, times: pd.Index, columns: list[str], need: str) -> pd.DataFrame:
    window = table[columns].reindex(times)
    if len(gaps := np.argwhere(~np.isfinite(window.to_numpy()))):
        time, column = times[gaps[0][0]], columns[gaps[0][1]]
        lack = f"Column {column!r} has no finite value" if time in table.index else "No row is"
        raise refuse(f"{lack} at {time}. The model needs {need}.")
    return window


def _scaled(window: pd.DataFrame, forecast: Forecast) -> np.ndarray:
    values = window.to_numpy(copy=True)
    for place, name in enumerate(window.columns):
        for line in forecast["scaling"].get(name, ()):
            bounds = line["clip"] or (-np.inf, np.inf)
            values[:, place] = np.clip(values[:, place] * line["times"] + line["plus"], *bounds)
    return values


def _inputs(table: pd.DataFrame, past: pd.Index, future: pd.Index, forecast: Forecast) -> Any:
    history = f"a row for each of the {len(past)} steps from {past[0]} to {past[-1]}"
    for name, columns in forecast["columns"].items():
        windows = [
            _window(table, past[-1:] if name.startswith("static") else past, columns, history)
        ]
        if name.startswith("known"):
            ahead = f"{columns} from {future[0]} to {future[-1]} too, in rows with empty targets"
            windows.append(_window(table, future, columns, ahead))
        yield name, _scaled(pd.concat(windows), forecast)[np.newaxis]


def _as_table(output: np.ndarray, times: pd.Index, forecast: Forecast) -> pd.DataFrame:
    # SCINet forecasts its covariates too, after the targets.
    rows = output.reshape(len(times), -1).T
    columns = {forecast["time"]: times}
    for (name, target), values in zip(output_columns(forecast).items(), rows, strict=False):
        values = values.astype(float)
        for line in reversed(forecast["scaling"].get(target, ())):
            values = (values - line["plus"]) / line["times"]
        columns[name] = values
    return pd.DataFrame(columns)


def predict(
    data: Any, forecast: Forecast, run: Callable[[dict[str, np.ndarray]], Arrays]
) -> pd.DataFrame:
    """The history ends with the last row that has a target. Later rows have known covariates."""
    given = data.to_frame() if isinstance(data, pd.Series) else as_table(data)
    if given is None or given.empty:
        columns = [forecast["time"], *input_columns(forecast)]
        raise refuse(f"Expected a table of recent history, with the columns {columns[:30]}.")
    table, targets = _by_time(given, forecast), forecast["columns"]["past_target"]
    history = table[targets].dropna(how="all").index
    if len(history) < forecast["history"]:
        raise refuse(
            f"Too little history: the model needs {forecast['history']} rows with values of "
            f"{targets[:10]}, and got {len(history)}."
        )
    past, future = _times_around(history[-1], forecast)
    return _as_table(run(dict(_inputs(table, past, future, forecast)))[0], future, forecast)
