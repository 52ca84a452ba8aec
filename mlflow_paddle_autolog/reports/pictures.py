"""Turns the arrays that networks take and give into pixels."""

import math

import numpy as np

_CHANNELS = (1, 3, 4)


def is_picture(shape: tuple[int, ...]) -> bool:
    """For one row of a batch. Two dimensions are more often a sequence, unless they are equal."""
    if len(shape) == 2:
        return shape[0] == shape[1] >= 8
    has_channels = len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS)
    return has_channels and sorted(shape)[1] > max(_CHANNELS)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    finite = values[np.isfinite(values)].astype("float32")
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    # Normalised pictures stay below 16 or so, and get the range that they have.
    ranges = [(0, 1), (-1, 1), *[(0, 255)] * int(high > 16), (low, high + (low == high))]
    low, high = next((a, b) for a, b in ranges if a <= low and high <= b)
    scaled = np.nan_to_num((values.astype("float32") - low) * (255 / (high - low)))
    return scaled.clip(0, 255).round().astype("uint8")


def _tiled(batch: np.ndarray) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(batch)))
    rows = math.ceil(len(batch) / columns)
    spare = (0, rows * columns - len(batch))
    framed = np.pad(batch, [spare, (1, 1), (1, 1), (0, 0)], constant_values=255)
    _, height, width, channels = framed.shape
    grid = framed.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, channels)


def as_pixels(array: np.ndarray) -> np.ndarray:
    """Return the bytes of one picture, or of a batch as a grid. Channels may come first or last."""
    batch = array.reshape(1, *array.shape, 1) if array.ndim == 2 else array
    batch = batch[None] if batch.ndim == 3 else batch
    if batch.ndim == 4 and batch.shape[1] in _CHANNELS and batch.shape[3] not in _CHANNELS:
        batch = np.moveaxis(batch, 1, 3)
    is_readable = batch.ndim == 4 and batch.shape[3] in _CHANNELS and batch.dtype.kind in "biuf"
    if not (is_readable and batch.size):
        raise ValueError(
            "An image has a height, a width and 1, 3 or 4 channels, first or last, and a batch has "
            f"one dimension more. This is {array.dtype}{list(array.shape)}."
        )
    batch = _as_bytes(batch)
    pixels = batch[0] if len(batch) == 1 else _tiled(batch)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels
