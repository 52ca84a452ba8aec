"""Optional first steps, so that a model takes raw text or raw time series as well."""

import importlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from .errors import refuse
from .inputs import as_table, table_to_array
from .manifest import Manifest
from .snapshot import Snapshot

Preprocessor = Callable[[Any], Any]


def _texts(data: Any) -> list[str] | None:
    if isinstance(data, str):
        return [data]
    if isinstance(data, pd.DataFrame) and data.shape[1] == 1:
        data = data.iloc[:, 0]
    is_flat = isinstance(data, (list, pd.Series)) or getattr(data, "ndim", 0) == 1
    if is_flat and len(data) and all(isinstance(item, str) for item in data):
        return [str(item) for item in data]
    return None


def _tokenizing(files: Snapshot, settings: Mapping[str, Any], names: list[str]) -> Preprocessor:
    @cache
    def tokenizer() -> Any:
        try:
            kind = getattr(importlib.import_module(settings["module"]), settings["class"])
        except ImportError as error:
            raise refuse(
                f"Text needs {settings['module'].partition('.')[0]} installed, and Paddle with it "
                f"({error}). Without them, pass the inputs {names}."
            ) from None
        with files.folder(settings["path"]) as folder:
            return kind.from_pretrained(str(folder / settings["path"]))

    def tokenize(data: Any) -> Any:
        if (texts := _texts(data)) is None:
            return data
        return dict(
            tokenizer()(
                texts,
                padding=len(texts) > 1,
                truncation=settings["max_length"] is not None,
                max_length=settings["max_length"],
                return_attention_mask="attention_mask" in names,
                return_token_type_ids="token_type_ids" in names,
                **({"return_position_ids": True} if "position_ids" in names else {}),
            )
        )

    return tokenize


def _as_times(column: pd.Series) -> pd.Series:
    """As text, 2024/1/10 would come before 2024/1/2."""
    for convert in (pd.to_numeric, pd.to_datetime):
        with suppress(ValueError, TypeError):
            return convert(column)
    raise refuse(f"Expected numbers or dates in column {column.name!r}, not {column.iloc[0]!r}.")


def _windowing(files: Snapshot, settings: Mapping[str, Any], names: list[str]) -> Preprocessor:
    columns, length = settings["columns"], settings["length"]
    scaler = None
    if settings["scaler"]:
        import joblib

        with files.folder(settings["scaler"]) as folder:
            scaler = joblib.load(folder / settings["scaler"])

    def to_windows(data: Any) -> Any:
        if (table := as_table(data)) is None or "features" in table.columns:
            return data
        data = table
        group, time = settings["group_column"], settings["time_column"]
        if group in data.columns:
            series = [rows for _, rows in data.groupby(group, sort=False, dropna=False)]
        else:
            series = [data]
        features = np.zeros((len(series), length, len(columns)))
        mask = np.zeros((len(series), length))
        for index, rows in enumerate(series):
            if len(rows) > length:
                raise refuse(f"A series has {len(rows)} rows; the model takes at most {length}.")
            ordered = (
                rows.sort_values(time, kind="stable", key=_as_times)
                if time in rows.columns
                else rows
            )
            values = table_to_array(ordered, columns)
            if scaler is not None:
                named = hasattr(scaler, "feature_names_in_")
                values = scaler.transform(
                    pd.DataFrame(values, columns=columns) if named else values
                )
            features[index, : len(rows)], mask[index, : len(rows)] = values, 1
        return {"features": features, "pad_mask": mask}

    return to_windows


def preprocessor_for(files: Snapshot, manifest: Manifest) -> Preprocessor | None:
    if not manifest.preprocessor:
        return None
    build = {"tokenizer": _tokenizing, "time_series": _windowing}[manifest.preprocessor["kind"]]
    return build(files, manifest.preprocessor, [spec["name"] for spec in manifest.inputs])
