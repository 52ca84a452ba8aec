"""Makes batches of a request: pads its tokens, cuts it if it is large, and joins the outputs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from . import tables
from .config import Config
from .engines import VALUES_FOR_AN_ID, Arrays
from .errors import refuse
from .geometry import GeometryHistory
from .graphs import Graph

_MOST_ROWS = 1024
_MOST_VALUES = 2**22  # about 28 pictures of 224 x 224
_FEW_ROWS = 8
_PADDED_WITH_ZEROS = re.compile(r"(?i)mask|type|segment|position")


class Batch(NamedTuple):
    shape: tuple[int, ...]  # of the first input
    outputs: Arrays
    histories: list[GeometryHistory] | None = None  # if it was made of pictures
    first_row: int = 0  # in the request


class PreparedRequest:
    """One that runs the network by itself, as texts do."""

    def __len__(self) -> int:
        raise NotImplementedError

    def batches(self, keep: Callable[[Arrays], Arrays]) -> Iterator[Batch]:
        """In the request's order, with what `keep` makes of each row's outputs."""
        raise NotImplementedError


def values_in_a_row(array: np.ndarray) -> int:
    return array.size // len(array) * (VALUES_FOR_AN_ID if array.dtype.kind == "i" else 1)


def size(config: Config, row_values: int) -> int:
    if config["batch_size"] != "auto":
        return config["batch_size"]
    return max(1, min(_MOST_ROWS, _MOST_VALUES // max(row_values, 1)))


def row_count(data: Any) -> int:
    """0 if `data` has no rows, or if its parts differ in how many."""
    if isinstance(data, Mapping):
        counts = set(map(row_count, data.values()))
        return counts.pop() if len(counts) == 1 else 0
    return len(data) if isinstance(data, (list, tuple)) else (*getattr(data, "shape", ()), 0)[0]


def _rows(data: Any, start: int, end: int) -> Any:
    if isinstance(data, Mapping):
        return {name: _rows(part, start, end) for name, part in data.items()}
    return (data.iloc if isinstance(data, (pd.DataFrame, pd.Series)) else data)[start:end]


def of_inputs(
    data: Any, to_arrays: Callable[..., Arrays], config: Config, by_row: bool
) -> Iterator[Arrays]:
    """`by_row` says that the network is known to answer each row without regard to the others."""
    count = step = row_count(data)
    is_auto = config["batch_size"] == "auto"
    if (by_row and count > _FEW_ROWS) if is_auto else count > config["batch_size"]:
        try:  # what looks like rows may be the first axis of a lone sample
            two = to_arrays(_rows(data, 0, 2))
        except (MlflowException, TypeError):
            two = []
        if {array.shape[:1] for array in two} == {(2,)}:
            step = size(config, sum(map(values_in_a_row, two)))
    if step >= count:
        yield to_arrays(data)
    else:
        yield from (
            to_arrays(_rows(data, at, at + step), first_row=at) for at in range(0, count, step)
        )


def joined(parts: Iterator[tuple[int, Arrays]], count: int) -> list[Any]:
    """Each output for all `count` rows: an array or, if its rows differ in shape, a list of them.

    A part is the number of rows in a batch, and the outputs for it.
    """
    first = next(parts)
    if (second := next(parts, None)) is None:
        return first[1]
    whole: list[Any] = []
    done = 0
    for rows, outputs in chain([first, second], parts):
        if any(array.shape[:1] != (rows,) for array in outputs):
            raise refuse(
                "The network does not give one result for each row, so it cannot run in batches. "
                "Send fewer rows, or raise `batch_size` in model_config."
            )
        whole = whole or [np.empty((count, *a.shape[1:]), a.dtype) for a in outputs]
        for place, array in enumerate(outputs):
            if isinstance(whole[place], np.ndarray) and whole[place].shape[1:] != array.shape[1:]:
                whole[place] = list(whole[place][:done].copy())
            whole[place][done : done + rows] = array
        done += rows
    return whole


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


def unpadded(outputs: Arrays, mask: np.ndarray, graph: Graph) -> list[Arrays]:
    """The outputs of each row. Those that have an item for each token lose the padding's."""
    specs = graph.outputs if len(graph.outputs) == len(outputs) else [{}] * len(outputs)
    is_fixed = any((spec["shape"] or [])[1:2] == [mask.shape[1]] for spec in graph.inputs)
    by_token = [
        array.shape[1:2] == mask.shape[1:]
        and (shape[1] == -1 if (shape := spec.get("shape")) and not is_fixed else array.ndim > 2)
        for array, spec in zip(outputs, specs, strict=True)
    ]
    return [
        [
            array[row][own] if cuts else array[row]
            for array, cuts in zip(outputs, by_token, strict=True)
        ]
        for row, own in enumerate(mask)
    ]
