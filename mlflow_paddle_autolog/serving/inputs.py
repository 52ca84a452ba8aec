"""Turns what users pass to `predict` into the arrays that the network takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from . import nesting, tables
from .errors import refuse
from .geometry import fits, without_ones


def _numbers(values: Any, label: str) -> np.ndarray:
    if hasattr(values, "toarray"):
        values = values.toarray()
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = np.array(_unboxed(array))
    except ValueError as error:
        if "maximum number of dimension" in str(error):
            raise refuse(nesting.TOO_DEEP) from None
        raise refuse(f"The rows of {label} must all have the same shape.") from None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind not in "OUS":
        raise refuse(f"Expected numbers in {label}, but it has type {array.dtype}.")
    converted = []
    for value in array.ravel().tolist():
        is_missing = (
            value is None or value is pd.NA or (isinstance(value, str) and not value.strip())
        )
        try:
            converted.append(math.nan if is_missing else float(value))
        except (TypeError, ValueError, OverflowError):
            raise refuse(f"Expected numbers in {label}, but found {repr(value)[:40]}.") from None
    return np.array(converted).reshape(array.shape)


def _unboxed(value: Any) -> Any:
    """Arrow and Spark deliver nested lists as arrays of arrays."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return [_unboxed(item) for item in value] if value.ndim else value.item()
    return value


def table_to_array(table: pd.DataFrame, columns: Sequence[str] | None = None) -> np.ndarray:
    if columns:
        table = tables.in_order(table, columns)
    array = table.to_numpy()
    if array.dtype.kind in "biuf":
        return array
    parts = [_numbers(column, f"column {name!r}") for name, column in table.items()]
    if len(parts) == 1 and parts[0].ndim > 1:
        return parts[0]
    if not parts or any(part.ndim > 1 for part in parts):
        raise refuse("Expected a table of numbers, or one column that holds an array in each row.")
    return np.stack(parts, axis=1)


def named(data: Any, specs: Sequence[Mapping[str, Any]]) -> Any:
    """Several inputs may come as a list of arrays in their order, or as `forward` takes them."""
    if not isinstance(data, (list, tuple, Mapping)):
        return data
    if len(data) == len(specs) > 1 and all(hasattr(part, "shape") for part in data):
        return {spec["name"]: part for spec, part in zip(specs, data, strict=True)}
    return nesting.by_name(data, specs) if any("path" in spec for spec in specs) else data


def _is_array(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


def _is_record(data: Mapping[Any, Any]) -> bool:
    return not any(map(_is_array, data.values()))


def _is_row(series: pd.Series, columns: Sequence[str]) -> bool:
    """It is otherwise a column, or values in their order."""
    is_named = len(columns) > 1 and series.index.inferred_type == "string"
    return is_named or columns[0] in map(str, series.index)


def _of_records(records: Any, columns: Sequence[str] | None) -> Any:
    """A key that they all lack is missing in each, unless another may be meant for it."""
    table = tables.as_table(records)
    if table is None or not columns or table.shape[1] >= len(columns):
        return table
    is_known = len(tables.matched(table.columns, columns)) == table.shape[1] > 0
    return tables.renamed(table, columns).reindex(columns=columns) if is_known else table


def _by_columns(values: Any, name: str, columns: Sequence[str] | None) -> np.ndarray:
    """The values of one input, which may be a table still, or a list of them."""
    if columns and isinstance(values := tables.with_names(values), (list, tuple)) and values:
        are_tables = all(isinstance(part, pd.DataFrame) for part in values)
        values = pd.concat(values) if are_tables else values
    if columns and (isinstance(values, pd.DataFrame) or tables.is_records(values)):
        return table_to_array(pd.DataFrame(values), columns)
    return _numbers(values, f"input {name!r}")


def split(
    data: Any, names: Sequence[str], columns: Sequence[str] | None = None
) -> list[np.ndarray]:
    """One array of numbers for each named input."""
    if tables.is_records(data):
        data = _of_records(data, columns)
    elif isinstance(data, pd.Series) and columns and _is_row(data, columns):
        data = data.to_frame().T
    is_table = isinstance(data, pd.DataFrame)
    if len(names) == 1 and is_table:
        holds_arrays = names[0] in data.columns and len(data) and _is_array(data[names[0]].iloc[0])
        return [table_to_array(data[[names[0]]]) if holds_arrays else table_to_array(data, columns)]
    if is_table or isinstance(data, Mapping):
        keys = {name: key for key, name in tables.matched(data, names).items()}
        missing = [name for name in names if name not in keys]
        is_features = (
            not missing and columns and columns[1:] and tables.is_column(data[keys[names[0]]])
        )
        if not (missing or is_features):
            return [_by_columns(data[keys[name]], name, columns) for name in names]
        if len(names) == 1 and (table := tables.as_table(data)) is not None:
            return [
                table_to_array(_of_records([data], columns) if _is_record(data) else table, columns)
            ]
        raise refuse(
            f"Missing inputs {missing}: the model takes {list(names)}, and got {list(data)[:10]}."
        )
    if len(names) == 1:
        return [_by_columns(data, names[0], columns)]
    kind = "list" if isinstance(data, list) else type(data).__name__
    raise refuse(f"Expected a dictionary of the inputs {list(names)}, not {kind}.")


def cast(array: np.ndarray, dtype: str, name: str) -> np.ndarray:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if converted.dtype.kind == "f":
        lost = np.isinf(converted) & np.isfinite(array)
    else:
        lost = converted != array
    if lost.any():
        raise refuse(f"Input {name!r} takes {dtype}, which cannot hold {array[lost][0].item()!r}.")
    return converted


def reshape(array: np.ndarray, wanted: Sequence[int], name: str) -> np.ndarray:
    """Allow only what cannot mix values up: axes of size 1, flat rows, and a lone sample."""
    if not wanted:
        if array.size == 1:
            return array.reshape(())
    elif array.ndim and fits(array.shape[1:], wanted[1:]):
        return array
    elif -1 not in wanted[1:]:
        row = list(wanted[1:])
        is_flat = 2 in (array.ndim, len(wanted)) and math.prod(array.shape[1:]) == math.prod(row)
        if array.ndim and (is_flat or without_ones(array.shape[1:]) == without_ones(row)):
            return array.reshape(len(array), *row)
        if without_ones(array.shape) == without_ones(row):
            return array.reshape(1, *row)
    elif fits(array.shape, wanted[1:]):
        return array[np.newaxis]
    shown = ", ".join(["batch", *("any" if size == -1 else str(size) for size in wanted[1:])])
    raise refuse(f"Input {name!r} has shape {array.shape}; expected shape ({shown}).")


def conform(array: np.ndarray, spec: Mapping[str, Any]) -> np.ndarray:
    if array.size == 0:
        raise refuse(f"Input {spec['name']!r} is empty: it has shape {array.shape}.")
    if spec.get("shape") is not None:
        array = reshape(array, spec["shape"], spec["name"])
    dtype = spec.get("dtype") or ("float32" if array.dtype.kind == "f" else array.dtype.name)
    return np.asarray(cast(array, dtype, spec["name"]), order="C")


def has_missing(array: np.ndarray) -> bool:
    """Of the ways to look, `argmax` is the quickest. It stops at the first NaN."""
    if array.dtype.kind != "f" or not array.size:
        return False
    largest = array.item(array.argmax())
    return bool(largest != largest)


def missing_refusal(
    array: np.ndarray, name: str, columns: Sequence[Any] | None, first_row: int
) -> Exception:
    row, *place = (
        int(at) for at in np.unravel_index(np.isnan(array).argmax(), array.shape or (1,))
    )
    if columns is not None and len(columns) == array[:1].size:
        where = f"column {columns[int(np.isnan(array[row]).argmax())]!r}"
    else:
        where = f"column {place[0]} of " if len(place) == 1 else f"place {place} of " * bool(place)
        where += f"input {name!r}"
    return refuse(
        f"Row {first_row + row} has no value in {where}. If the network takes missing values, set "
        "`allow_missing` in model_config."
    )
