"""Finds the texts, or the pairs of texts, in a request of any form."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .. import tables
from ..config import is_integer
from ..errors import refuse

TEXT, PAIR = "text", "text_pair"
Pair = tuple[str, str | None]

_EMPTY = "The request is empty: it has no text."
# A row's key, and what stands beside `input` in OpenAI's API.
_NO_TEXT = re.compile(r"(?i)(.*[_ ])?(id|uuid)|model|encoding_format|user")


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


def _is_numeric(value: Any) -> bool:
    return hasattr(value, "dtype") and getattr(value.dtype, "kind", "f") not in "OU"


def _has_text(value: Any) -> bool:
    """Whether it is a text, or a list that holds one."""
    if not _is_list(value):
        return isinstance(value, str)
    return not _is_numeric(value) and any(isinstance(item, str) for item in value)


def _text(value: Any, row: int, column: str) -> str:
    if isinstance(value, str):
        value.encode()  # raises on half a character, which no tokenizer takes
        return str(value)
    # JSON and pandas make numbers of what looks like them. 7.0 may have been "7" as well.
    if is_integer(value) or (isinstance(value, (float, np.floating)) and value % 1 > 0):
        return str(value)
    if not _is_list(value) and pd.isna(value):
        raise refuse(
            f"Row {row} has no value in {column!r}. Pandas reads an empty cell, and a text such as "
            "'NA', as missing unless it gets keep_default_na=False."
        )
    raise refuse(f"Row {row} has {repr(value)[:40]} in {column!r}, which is not a text.")


def _pair(row: int, first: Any, second: Any = None) -> Pair:
    # Only None: a NaN may have been the text "NA".
    return _text(first, row, TEXT), None if second is None else _text(second, row, PAIR)


def _of_list(rows: Any) -> list[Pair] | None:
    if not len(rows):
        raise refuse(_EMPTY)
    if _is_numeric(rows) or not any(map(_has_text, rows)):
        return None
    found = []
    for at, row in enumerate(rows):
        if _is_list(row) and len(row) not in (1, 2):
            raise refuse(
                f"Row {at} is a list of {len(row)} values. Send a text, or a pair of texts. The "
                "model splits them into words itself."
            )
        found.append(_pair(at, *row) if _is_list(row) else _pair(at, row))
    return found


def _columns(data: Any) -> dict[Any, Any]:
    """Each is a list, or one value for all rows."""
    if isinstance(data, Mapping):
        return dict(data)
    if not isinstance(data, pd.DataFrame):
        keys = dict.fromkeys(key for record in data for key in record)
        columns = {key: [record.get(key) for record in data] for key in keys}
    else:
        tables.matched(data.columns, [TEXT, PAIR])  # refuses a column that is there twice
        columns = {key: column.tolist() for key, column in data.items()}
    # MLflow makes one row of {"text": [...]}.
    is_boxed = len(data) == 1 and isinstance(data, pd.DataFrame)
    return {k: v[0] if is_boxed and _has_text(v[0]) else v for k, v in columns.items()}


def _named(columns: dict[Any, Any], names: Sequence[str], inputs: Sequence[str]) -> list[Any]:
    """The keys of the text and of its pair. None of them if the table holds no text."""
    meanings = {TEXT: TEXT, PAIR: PAIR} | dict(zip(names, [TEXT, PAIR], strict=False))
    keys = {meanings[name]: key for key, name in tables.matched(columns, list(meanings)).items()}
    if TEXT not in keys and tables.matched(columns, inputs):
        return []
    texts = [key for key, values in columns.items() if _has_text(values)]
    if TEXT in keys:
        if names[1:] and PAIR not in keys and (others := set(texts) - {keys[TEXT]}):
            raise tables.missing_columns(names[1:], names, [keys[TEXT], *others])
        return [keys[name] for name in (TEXT, PAIR) if name in keys]
    is_plain = not keys and (len(columns) == 1 or list(map(str, columns)) == ["0", "1"])
    if texts and not is_plain:
        raise tables.missing_columns(names[:1], names, columns)
    return list(columns) if texts else []


def own_names(example: Any) -> list[str] | None:
    """Those of an example's one or two columns of text, unless they are the usual ones."""
    if not (isinstance(example, (Mapping, pd.DataFrame)) or tables.is_records(example)):
        return None
    columns = _columns(example)
    names = [key for key, values in columns.items() if isinstance(key, str) and _has_text(values)]
    names = [name for name in names if not _NO_TEXT.fullmatch(name)]
    is_usual = tables.matched(columns, [TEXT, PAIR, "input_ids"])
    return names if len(names) in (1, 2) and not is_usual else None


def texts_in(data: Any, names: Sequence[str], inputs: Sequence[str]) -> list[Pair] | None:
    """None if the request holds no text, and so is meant as the network's own `inputs`.

    `names` are the model's for the columns `text` and, if it was made for pairs, `text_pair`.
    """
    if isinstance(data, str):
        return [_pair(0, data)]
    if isinstance(data, pd.Series) and (data.name == names[0] or names[0] in data.index):
        data = data.to_frame() if data.name == names[0] else data.to_dict()  # a column, or a row
    if not (isinstance(data, (Mapping, pd.DataFrame)) or tables.is_records(data)):
        return _of_list(data) if _is_list(data) else None
    columns = _columns(data)
    if not (parts := [columns[key] for key in _named(columns, names, inputs)]):
        return None
    counts = {len(part) for part in parts if _is_list(part)} or {1}
    if len(counts) > 1:
        raise refuse(f"There are {len(parts[0])} of {TEXT!r}, and {len(parts[1])} of {PAIR!r}.")
    if not (count := counts.pop()):
        raise refuse(_EMPTY)
    parts = [list(part) if _is_list(part) else [part] * count for part in parts]
    if _is_list(first := parts[0][0]) and not _has_text(first):
        return None  # the ids for an input that is itself named "text"
    return [_pair(at, *row) for at, row in enumerate(zip(*parts, strict=True))]
