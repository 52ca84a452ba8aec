"""Tables in all their spellings, and which of their columns a model means."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .errors import refuse

_SEPARATORS = (";", "\t", "|")
_DECIMAL_COMMA = r"^(\s*[-+]?\d*),(\d+(?:[eE][-+]?\d+)?\s*)$"
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")


def is_records(data: Any) -> bool:
    is_list = isinstance(data, list) or (isinstance(data, np.ndarray) and data.ndim > 0)
    return is_list and len(data) > 0 and isinstance(data[0], Mapping)


def is_column(values: Any) -> bool:
    # Not `np.ndim` alone, which raises on rows of different lengths.
    if isinstance(values, (list, tuple)):
        return not any(isinstance(value, (list, tuple, np.ndarray)) for value in values)
    return np.ndim(values) <= 1


def as_table(data: Any) -> pd.DataFrame | None:
    """Records, one record, or a dictionary of columns."""
    if is_records(data):
        return pd.DataFrame(list(data))
    if isinstance(data, Mapping) and data and all(map(is_column, data.values())):
        first, *others = [v.index for v in data.values() if isinstance(v, pd.Series)] or [None]
        if any(not index.equals(first) and set(index) == set(first) for index in others):
            raise refuse("The columns have their rows in different orders. Send them as a table.")
        parts = {key: np.atleast_1d(value) for key, value in data.items()}
        return pd.DataFrame(parts) if len({len(part) for part in parts.values()}) == 1 else None
    return data if isinstance(data, pd.DataFrame) else None


def separator_of(header: str) -> str:
    bare = re.sub(r'"[^"]*"', "", header)
    return max((",", *_SEPARATORS), key=bare.count)


def read_cells(text: str, **options: Any) -> pd.DataFrame:
    """A CSV, with each cell as it is written."""
    separator = separator_of(text.lstrip().partition("\n")[0])
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=separator, header=None, dtype=str, na_filter=False, **options
        )
    except ValueError as error:
        raise refuse(f"The CSV cannot be read: {str(error).strip()[:200]}") from None
    return cells[1:].set_axis(list(cells.iloc[0]), axis=1).reset_index(drop=True)


def read_csv(text: str, **options: Any) -> pd.DataFrame:
    """Its cells stay text. Beside semicolons, a comma in a number is its decimal point."""
    table, separator = read_cells(text, **options), separator_of(text.lstrip().partition("\n")[0])
    if separator != ";" or (dotted := table.replace(_DECIMAL_COMMA, r"\1.\2", regex=True)).equals(
        table
    ):
        return table
    for cell in (cell for cell in table.to_numpy().flat if _THOUSANDS.fullmatch(str(cell))):
        raise refuse(f"The CSV has decimal commas, so {cell!r} may be a number of thousands.")
    return dotted


def with_decimal_point(cell: str, place: str) -> str:
    """For a cell of a table that has decimal commas."""
    if _THOUSANDS.fullmatch(cell):
        raise refuse(
            f"{place}: the CSV has decimal commas, so {cell!r} may be a number of thousands."
        )
    return re.sub(_DECIMAL_COMMA, r"\1.\2", cell)


def _split_apart(table: pd.DataFrame) -> pd.DataFrame:
    """A file with semicolons that was read as one with commas has a single column."""
    header = table.columns[0]
    if not isinstance(header, str) or separator_of(header) == ",":
        return table
    if not all(isinstance(cell, str) and separator_of(header) in cell for cell in table[header]):
        return table
    if not table.index.equals(pd.RangeIndex(len(table))):  # decimal commas have gone into it
        raise refuse(
            f"The table has the one column {header[:200]!r}. Read its file with "
            f"sep={separator_of(header)!r}, and with decimal=',' if it has such numbers."
        )
    return read_csv("\n".join([header, *table[header]]))


def _as_record(row: Any) -> Any:
    is_named = isinstance(row, pd.Series) and not row.index.equals(pd.RangeIndex(len(row)))
    if is_named and not row.index.is_unique:
        raise refuse(f"A row has the column {row.index[row.index.duplicated()][0]!r} twice.")
    as_dict = getattr(row, "_asdict", None) or getattr(row, "asDict", None)  # as Spark's have
    return row.to_dict() if is_named else as_dict() if as_dict else row


def with_names(data: Any) -> Any:
    """Whatever else names its columns becomes a table or records, so that none goes by position."""
    if type(data) is np.ndarray and data.dtype.kind not in "VO":
        return data
    if isinstance(data, pd.DataFrame):
        return _split_apart(data) if data.shape[1] == 1 else data
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return {name: with_names(data[name]) for name in data.dtype.names}
    if isinstance(data, np.ma.MaskedArray):
        return np.where(data.mask, np.nan, data.data) if data.mask.any() else data.data
    if hasattr(data, "to_pandas") and (hasattr(data, "column_names") or hasattr(data, "columns")):
        return with_names(data.to_pandas())
    if isinstance(data, tuple):
        data = _as_record(data)
    is_list = isinstance(data, (list, tuple)) or (isinstance(data, np.ndarray) and data.ndim == 1)
    if not (is_list and len(data) and isinstance(_as_record(data[0]), Mapping)):
        return data
    records = [row if type(row) is dict else _as_record(row) for row in data]
    for row in (at for at, record in enumerate(records) if not isinstance(record, Mapping)):
        raise refuse(f"Row {row} is {repr(data[row])[:40]}, and not a record like the first.")
    return records


def _folded(name: Any) -> str:
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def matched(found: Iterable[Any], names: Sequence[str]) -> dict[Any, str]:
    """The name that each key stands for: its own text, or else the only one that is like it."""
    keys, wanted = list(found), set(names)
    exact = {key: str(key) for key in keys if str(key) in wanted}
    if twice := [name for name, n in Counter(map(str, keys)).items() if n > 1 and name in wanted]:
        raise refuse(f"The table has the column {twice[0]!r} twice.")
    if not (lacking := wanted - set(exact.values())):
        return exact
    others = [key for key in keys if key not in exact]
    counts = Counter(map(_folded, others)), Counter(map(_folded, lacking))
    alike = {_folded(name): name for name in lacking}
    unique = {text for text in alike if counts[0][text] == counts[1][text] == 1}
    return exact | {key: alike[_folded(key)] for key in others if _folded(key) in unique}


def renamed(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return table.rename(columns=matched(table.columns, names))


def missing_columns(
    missing: Sequence[str], names: Sequence[str], found: Iterable[Any]
) -> Exception:
    headers = [str(name)[:200] for name in list(found)[:30]]
    return refuse(
        f"Missing columns {list(missing)[:10]} in every row; the model takes {list(names)[:30]}, "
        f"and found {headers}."
    )


def in_order(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Only these columns. A table whose columns are only numbered is taken as it is."""
    if (found := table.columns.tolist()) == names:
        return table
    by_name = {name: key for key, name in matched(found, names).items()}
    if not (missing := [name for name in names if name not in by_name]):
        places = {key: place for place, key in enumerate(found)}
        return table.iloc[:, [places[by_name[name]] for name in names]]
    if list(map(str, found)) != list(map(str, range(len(found)))):
        raise missing_columns(missing, names, found)
    return table
