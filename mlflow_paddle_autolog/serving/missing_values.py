"""Refuses a missing value. Paddle's ReLU makes 0 of NaN, so a network answers all the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import refuse


def has_any(array: np.ndarray) -> bool:
    """Of the ways to look, `argmax` is the quickest. It stops at the first NaN."""
    if array.dtype.kind != "f" or not array.size:
        return False
    largest = array.item(array.argmax())
    return bool(largest != largest)


def refusal(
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
