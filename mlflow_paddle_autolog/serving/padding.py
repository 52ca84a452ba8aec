"""Pads lists of tokens to one length."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from . import tables
from .config import Config
from .errors import refuse

_PADDED_WITH_ZEROS = re.compile(r"(?i)mask|type|segment|position")


@dataclass
class _Padded:
    """Rows that become an array only when asked, so that a batch at a time can."""

    rows: Sequence[Any]
    length: int
    value: int
    side: str

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.length

    def __getitem__(self, part: slice) -> "_Padded":
        return replace(self, rows=self.rows[part])

    def toarray(self) -> list[list[Any]]:
        fills = ([self.value] * (self.length - len(row)) for row in self.rows)
        pairs = zip(self.rows, fills, strict=True)
        return [[*row, *fill] if self.side == "right" else [*fill, *row] for row, fill in pairs]


def takes_tokens(specs: Sequence[Mapping[str, Any]]) -> bool:
    return any(len(s["shape"] or ()) == 2 and str(s["dtype"]).startswith("int") for s in specs)


def _by_name(data: Any, names: list[str]) -> dict[str, Any]:
    data = tables.as_table(data) if tables.is_records(data) else data
    if not isinstance(data, (pd.DataFrame, Mapping)):
        return {names[0]: data} if len(names) == 1 else {}
    if all(name in data for name in names):
        return {name: data[name] for name in names}
    return {names[0]: data[next(iter(data))]} if len(names) == len(list(data)) == 1 else {}


def _padded(rows: Any, spec: Mapping[str, Any], config: Config) -> _Padded | None:
    """None if the rows are not lists, or need no padding."""
    if isinstance(rows, (pd.Series, np.ndarray)) and rows.dtype == object:
        rows = rows.tolist()
    if len(spec["shape"] or ()) != 2 or not isinstance(rows, (list, tuple)) or not rows:
        return None
    if not all(isinstance(row, (list, tuple)) or getattr(row, "ndim", 0) == 1 for row in rows):
        return None
    lengths, name, fixed = set(map(len, rows)), spec["name"], spec["shape"][1]
    value = 0 if _PADDED_WITH_ZEROS.search(name) else config["pad_value"]
    length = max(fixed, *lengths)
    is_tokens = str(spec["dtype"]).startswith("int") or _PADDED_WITH_ZEROS.search(name)
    if lengths == {length} or not is_tokens:
        return None
    if value is None and len(lengths) > 1:
        raise refuse(
            f"The rows of input {name!r} must all have the same shape, but have {min(lengths)} to "
            f"{max(lengths)} values. Give `pad_value` in model_config to have them padded."
        )
    return None if value is None else _Padded(rows, length, value, config["pad_side"])


def pad(data: Any, specs: Sequence[Mapping[str, Any]], config: Config) -> Any:
    """Pad each input to its longest row, or to the length that the network has fixed."""
    parts = _by_name(data, [spec["name"] for spec in specs])
    found = {s["name"]: _padded(parts[s["name"]], s, config) for s in specs if parts}
    padded = {name: rows for name, rows in found.items() if rows}
    return parts | padded if padded else data
