"""Finds which columns of a data set's table a network's features are, by real rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FEATURES_TO_FIND_ROWS_BY = 16
_MOST_OTHER_COLUMNS = 8  # such as labels and ids, before the features of a table in its own order


def _bits(values: Any) -> np.ndarray:
    """Equal for values that are equal in float32, NaN among them."""
    with np.errstate(over="ignore"):
        floats = np.asarray(values, "float32") + np.float32(0)
    return np.where(np.isnan(floats), np.float32(np.nan), floats).view("uint32")


class _Join:
    """The rows of the table that could be the network's, by the columns that are settled."""

    def __init__(self, table: pd.DataFrame, rows: np.ndarray) -> None:
        self._table, self._rows = table, _bits(rows)
        self._left: Any = slice(None)
        self._keys, self._wanted = np.zeros(len(table), "uint64"), np.zeros(len(rows), "uint64")

    def _values(self, column: int) -> np.ndarray:
        return _bits(self._table.iloc[self._left, column].to_numpy("float32", na_value=np.nan))

    def _with(self, feature: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (self._keys + values) * _MIXER, (self._wanted + self._rows[:, feature]) * _MIXER

    def fits(self, feature: int, column: int) -> bool:
        if self._rows[0, feature] not in (values := self._values(column)):
            return False
        keys, wanted = self._with(feature, values)
        return bool(pd.Index(wanted).isin(keys).all())

    def settle(self, feature: int, column: int) -> None:
        keys, self._wanted = self._with(feature, self._values(column))
        kept = pd.Index(keys).isin(self._wanted)
        self._left, self._keys = np.arange(len(self._table))[self._left][kept], keys[kept]

    def equal_columns(self) -> list[list[int]]:
        """For each feature, in one of the rows that each of the network's could be."""
        places = dict(zip(self._keys.tolist(), self._left.tolist(), strict=True))
        own = self._table.iloc[[places[key] for key in self._wanted.tolist()]]
        by_values: dict[bytes, list[int]] = {}
        for column, values in enumerate(_bits(own.to_numpy("float32", na_value=np.nan)).T):
            by_values.setdefault(values.tobytes(), []).append(column)
        return [by_values.get(values.tobytes(), []) for values in self._rows.T]


def _by_variety(rows: np.ndarray) -> list[int]:
    return sorted(range(rows.shape[1]), key=lambda feature: -len(np.unique(rows[:, feature])))


def _holds(table: pd.DataFrame, rows: np.ndarray, columns: Sequence[int]) -> _Join | None:
    join = _Join(table, rows)
    for feature in _by_variety(rows):
        if not join.fits(feature, columns[feature]):
            return None
        join.settle(feature, columns[feature])
    return join


def _found_by_values(table: pd.DataFrame, rows: np.ndarray) -> list[int] | None:
    """Columns that are alike in all these rows, as rare flags are, keep the table's order."""
    join, is_narrowed = _Join(table, rows), False
    for feature in _by_variety(rows)[:_FEATURES_TO_FIND_ROWS_BY]:
        fitting = [column for column in range(table.shape[1]) if join.fits(feature, column)]
        if not fitting:
            return None
        if len(fitting) == 1:
            join.settle(feature, fitting[0])
            is_narrowed = True
        if is_narrowed and all(options := join.equal_columns()):
            chosen: list[int] = []
            for each in options:
                chosen.append(next((c for c in each if c > max(chosen[-1:], default=-1)), each[0]))
            is_sure = chosen == sorted(set(chosen)) or not any(each[1:] for each in options)
            return chosen if is_sure else None
    return None


def _as_listed(
    table: pd.DataFrame, rows: np.ndarray, lists: Sequence[Sequence[Any]]
) -> list[int] | None:
    places = {name: place for place, name in enumerate(table.columns)}
    for listed in (each for each in lists if len(each) == rows.shape[1]):
        columns = [places.get(name, -1) if isinstance(name, str) else -1 for name in listed]
        if -1 not in columns and _holds(table, rows, columns):
            return columns
    return None


def _has_a_twin(table: pd.DataFrame, rows: np.ndarray, columns: list[int]) -> bool:
    """Whether a column that is left over would do as well, as a raw one does for a clipped one."""
    join = _holds(table, rows, columns)
    pairs = zip(columns, join.equal_columns() if join else [[]] * len(columns), strict=True)
    twins = ((own, other) for own, equal in pairs for other in set(equal) - set(columns))
    return any(not table.iloc[:, own].equals(table.iloc[:, other]) for own, other in twins)


def _in_the_tables_order(table: pd.DataFrame, rows: np.ndarray) -> list[int] | None:
    width = rows.shape[1]
    # A table of a few flags has every row that there can be, and then that shows nothing.
    mixed_up = np.stack([np.roll(values, at) for at, values in enumerate(rows.T)], axis=1)
    for first in range(min(table.shape[1] - width, _MOST_OTHER_COLUMNS) + 1):
        columns = list(range(first, first + width))
        if _holds(table, rows, columns) and not _holds(table, mixed_up, columns):
            return columns
    return None


def named_numbers(table: pd.DataFrame, width: int) -> pd.DataFrame | None:
    """Its columns of numbers, if they have names and could be so many features."""
    table = table.select_dtypes(["number", "bool"], ["complex", "timedelta"])
    names = table.columns.tolist()
    if len(set(map(str, names))) < max(len(names), width) or all(type(n) is int for n in names):
        return None
    return table


def of_features(
    table: pd.DataFrame, rows: np.ndarray, lists: Sequence[Sequence[Any]]
) -> list[str] | None:
    """None unless a table of `named_numbers` has each of the rows. `lists` are the data set's."""
    names, width = table.columns.tolist(), rows.shape[1]
    if not (found := _as_listed(table, rows, lists)):
        found = _in_the_tables_order(table, rows) or _found_by_values(table, rows)
        found = None if found and _has_a_twin(table, rows, found) else found
    return [str(names[place]) for place in found] if found and len(set(found)) == width else None
