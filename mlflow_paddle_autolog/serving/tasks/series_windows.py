"""Rows of one or several time series, as the padded windows that PaddleX's classifiers take."""

from contextlib import suppress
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
from ..tables import as_table, renamed
from .base import Preparing


def _as_times(column: pd.Series) -> pd.Series:
    """As text, 2024/1/10 would come before 2024/1/2."""
    for convert in (pd.to_numeric, pd.to_datetime):
        with suppress(ValueError, TypeError):
            return convert(column)
    raise refuse(f"Expected numbers or dates in column {column.name!r}, not {column.iloc[0]!r}.")


@dataclass(frozen=True)
class SeriesWindows(Preparing):
    name = "series-windows"

    columns: list[str]
    group_column: str | None
    time_column: str | None
    length: int
    scaler: str | None  # its file

    def files(self) -> list[str]:
        return [self.scaler] if self.scaler else []

    def requirements(self, graph: Graph) -> list[str]:
        return ["scikit-learn"] if self.scaler else []

    def input_schema(self, graph: Graph) -> Schema | None:
        keys = filter(None, (self.group_column, self.time_column))
        optional = [ColSpec(DataType.string, name, required=False) for name in keys]
        return Schema([*(ColSpec(DataType.double, name) for name in self.columns), *optional])

    def _values(self, rows: pd.DataFrame, model: LoadedModel) -> Any:
        if len(rows) > self.length:
            raise refuse(f"A series has {len(rows)} rows; the model takes at most {self.length}.")
        if self.time_column in rows.columns:
            rows = rows.sort_values(self.time_column, kind="stable", key=_as_times)
        values = table_to_array(rows, self.columns)
        if not self.scaler:
            return values
        import joblib

        is_named = hasattr(scaler := model.opened(self.scaler, joblib.load), "feature_names_in_")
        return scaler.transform(pd.DataFrame(values, columns=self.columns) if is_named else values)

    def prepare(self, request: Any, model: LoadedModel, config: Config) -> Any:
        if (table := as_table(request)) is None or "features" in table.columns:
            return request
        table = renamed(table, [name for name in (self.group_column, self.time_column) if name])
        series = [table]
        if self.group_column in table.columns:
            series = [
                rows for _, rows in table.groupby(self.group_column, sort=False, dropna=False)
            ]
        features = np.zeros((len(series), self.length, len(self.columns)))
        mask = np.zeros((len(series), self.length))
        for index, rows in enumerate(series):
            features[index, : len(rows)], mask[index, : len(rows)] = self._values(rows, model), 1
        return {"features": features, "pad_mask": mask}
