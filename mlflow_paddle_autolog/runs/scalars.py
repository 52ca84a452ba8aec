"""Turns what training code holds into metric values."""

import math
from typing import Any

import numpy as np

from ..split_tensors import is_split


def holds_one_number(value: Any) -> bool:
    """One that this process can read."""
    shape = getattr(value, "shape", None)
    return isinstance(shape, (list, tuple)) and math.prod(shape) == 1 and not is_split(value)


def to_number(value: Any) -> float | None:
    """None for what is not a scalar, or is split between ranks."""
    if isinstance(value, (float, np.floating)):
        return float(value)
    if isinstance(value, (list, tuple)) and len(value) == 1:
        return to_number(value[0])
    if hasattr(value, "shape"):
        if not holds_one_number(value):
            return None
        if "bf" in str(value.dtype).lower():  # NumPy would read bfloat16 as an integer
            value = value.astype("float32")
        value = np.asarray(value).item()
    try:
        return None if isinstance(value, (str, bytes)) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
