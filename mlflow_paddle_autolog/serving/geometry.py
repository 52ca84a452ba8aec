"""Compares shapes, in which -1 is any size. Resizes and crops pictures, and undoes that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Change(NamedTuple):
    """The size that a picture had, and for a crop or a padding, where the new one begins in it."""

    height: int
    width: int
    corner: tuple[int, int] | None = None


GeometryHistory = list[Change]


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


def centred(
    size: Sequence[int], target: Sequence[int], *, fits_whole: bool, on_a_pixel: bool
) -> np.ndarray:
    """The matrix that lays a picture's middle on the target's, and scales it to the target's width.

    With `fits_whole`, it is their shorter sides that match. Both sizes are a height and a width.
    """
    side = 0 if fits_whole and size[0] <= size[1] else 1
    scale, middle = target[side] / size[side], np.divide(size[::-1], 2)
    shift = np.divide(target[::-1], 2) - scale * (middle.round() if on_a_pixel else middle)
    return np.column_stack([scale * np.eye(2), shift])


def bilinear(array: np.ndarray, height: int, width: int) -> np.ndarray:
    """As Paddle's `interpolate` does by default: between pixel centres, without smoothing."""
    for axis, size in enumerate((height, width)):
        if (old := array.shape[axis]) != size:
            places = np.clip((np.arange(size) + 0.5) * old / size - 0.5, 0, old - 1)
            before = places.astype(int)
            weights = np.float32(places - before).reshape(-1, *[1] * (array.ndim - axis - 1))
            after = array.take(np.minimum(before + 1, old - 1), axis)
            array = array.take(before, axis) * (1 - weights) + after * weights
    return array


def nearest(array: np.ndarray, height: int, width: int) -> np.ndarray:
    for axis, size in enumerate((height, width)):
        array = array.take(np.arange(size) * array.shape[axis] // size, axis)
    return array


def window(
    array: np.ndarray, top: int, left: int, height: int, width: int, fill: Any
) -> np.ndarray:
    """The part that begins at (top, left). Where it reaches past the array, it has `fill`."""
    inside = array[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[:2] == (height, width):
        return inside
    result = np.full((height, width, *array.shape[2:]), fill, array.dtype)
    result[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return result


def undo(plane: np.ndarray, history: GeometryHistory, fill: Any) -> np.ndarray:
    """Lay scores or classes over the original picture. What a crop left out gets `fill`."""
    resize = bilinear if plane.dtype.kind == "f" else nearest
    for height, width, corner in reversed(history):
        if corner is None:
            plane = resize(plane, height, width)
        else:
            plane = window(plane, -corner[0], -corner[1], height, width, fill)
    return plane
