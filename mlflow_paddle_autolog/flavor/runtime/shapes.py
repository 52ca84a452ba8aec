"""Compares a shape with the one that a network takes, in which -1 stands for any size."""

import math
from collections.abc import Sequence


def fits(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    return len(shape) == len(wanted) and all(
        w in (-1, s) for s, w in zip(shape, wanted, strict=True)
    )


def without_ones(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def row_fits(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    """Whether one row fits, if it may be flattened, and axes of size 1 added or dropped."""
    is_flat = list(wanted) == [math.prod(shape)]
    return is_flat or fits(shape, wanted) or without_ones(shape) == without_ones(wanted)
