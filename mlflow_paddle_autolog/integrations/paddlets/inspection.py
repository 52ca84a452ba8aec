"""Looks at a PaddleTS model, and changes nothing: its network, batches and way to read a table."""

from collections import UserDict
from collections.abc import Collection, Sequence
from copy import copy
from typing import Any

import numpy as np
import paddle
import pandas as pd

from ...serving.tasks.forecast import Forecast
from ...upstream import paddlets_parts as parts

_SCALERS = ("StandardScaler", "MinMaxScaler")


class WatchedBatch(UserDict[str, Any]):
    """Notes which entries a network reads. Its model need not ask for the others."""

    def __init__(self, batch: dict[str, Any]) -> None:
        super().__init__(batch)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def view_of(network: Any) -> Any:
    """Another object with its layers and weights, which can be made fit for an export."""
    refresh(view := object.__new__(type(network)), network)
    return view


def refresh(view: Any, network: Any) -> None:
    """Take over the network's attributes as they are now."""
    held = {name: value for name, value in vars(network).items() if name != "forward"}
    # Paddle overlooks the layers in a plain list, and then cannot export them.
    overlooked = {
        f"{name}_{place}": layer
        for name, value in held.items()
        for place, layer in enumerate(value if isinstance(value, list) else ())
        if isinstance(layer, paddle.nn.Layer) and layer not in network.sublayers()
    }
    if overlooked:  # adding them must leave the network's own table of layers as it is
        held = {name: copy(v) if isinstance(v, dict) else v for name, v in held.items()}
    vars(view).update(held)
    for name, layer in overlooked.items():
        view.add_sublayer(name, layer)


def is_scaler(transform: Any) -> bool:
    return parts.is_paddlets_own(type(transform)) and type(transform).__name__ in _SCALERS


def _as_line(scaler: Any) -> dict[str, Any]:
    if hasattr(scaler, "min_"):
        bounds = list(map(float, scaler.feature_range)) if scaler.clip else None
        return {"times": float(scaler.scale_[0]), "plus": float(scaler.min_[0]), "clip": bounds}
    spread = float(scaler.scale_[0]) if scaler.with_std else 1.0
    mean = float(scaler.mean_[0]) if scaler.with_mean else 0.0
    return {"times": 1 / spread, "plus": -mean / spread, "clip": None}


def _scaling(scalers: Sequence[Any]) -> dict[str, list[dict[str, Any]]]:
    lines: dict[str, list[dict[str, Any]]] = {}
    for transform in scalers:
        for column, scaler in parts.scalers_of(transform).items():
            lines.setdefault(str(column), []).append(_as_line(scaler))
    return lines


def _columns_by_input(data: Any) -> dict[str, list[Any]]:
    """PaddleTS takes integers for categories, and sorts the static covariates by name."""
    found = {"past_target": list(data.target.data.select_dtypes("floating"))}
    static = {name: [value] for name, value in sorted((data.static_cov or {}).items())}
    tables = {"known": data.known_cov, "observed": data.observed_cov}
    tables = {kind: series.data for kind, series in tables.items() if series is not None}
    for kind, table in {**tables, "static": pd.DataFrame(static)}.items():
        found[f"{kind}_cov_numeric"] = list(table.select_dtypes("floating"))
        found[f"{kind}_cov_categorical"] = list(table.select_dtypes("integer"))
    return found


def _plain(setting: Any) -> Any:
    if isinstance(setting, (tuple, list)):
        return list(map(_plain, setting))
    if hasattr(setting, "strftime"):  # business hours
        return setting.strftime("%H:%M")
    return str(setting) if isinstance(setting, np.datetime64) else setting


def _step(times: pd.Index) -> int | dict[str, Any]:
    """A frequency goes by its class, since pandas 3 no longer reads `H` or `M`."""
    if isinstance(times, pd.RangeIndex):
        return int(times.step)
    settings = {k: _plain(v) for k, v in times.freq.kwds.items() if k not in ("calendar", "offset")}
    return {"offset": type(times.freq).__name__, "n": int(times.freq.n), **settings}


def describe(
    model: Any, data: Any, inputs: Collection[str], time: object, scalers: Sequence[Any]
) -> Forecast:
    """`data` is a `TSDataset` that the model trained on."""
    columns = _columns_by_input(data)
    return Forecast(
        time="time" if time is None else str(time),
        step=_step(data.target.time_index),
        **parts.window_of(model),
        columns={name: list(map(str, columns[name])) for name in inputs},
        quantiles=list(map(str, parts.quantiles_of(model))),
        scaling=_scaling(scalers),
    )


def example(data: Any, forecast: Forecast) -> pd.DataFrame:
    """A request for the first window of a `TSDataset`."""
    history, columns = forecast.history, forecast.columns
    known = [name for key in columns if key.startswith("known") for name in columns[key]]
    rows = history + (forecast.skip + forecast.horizon if known else 0)
    times = data.target.time_index[:rows]
    table = data.to_dataframe().loc[times].assign(**_static(data)).rename(columns=str)
    table = table[[name for names in columns.values() for name in names]].astype(float)
    table.loc[times[history:], table.columns.difference(known)] = np.nan
    stamps = times if isinstance(forecast.step, int) else times.astype(str)
    table.insert(0, forecast.time, stamps)
    return table.reset_index(drop=True)


def _static(data: Any) -> dict[str, Any]:
    return {str(name): value for name, value in (data.static_cov or {}).items()}
