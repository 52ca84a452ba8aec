"""Finds the pictures in a request, and makes the network's inputs of them."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from . import batches, pictures, tables, transforms
from .config import Config, thread_count
from .errors import refuse
from .geometry import GeometryHistory, fits, row_fits
from .graphs import Graph

_ONE_PICTURE = (*pictures.ENCODED, Image.Image, pictures.Decoded)
_NOT_TEXT = tuple(kind for kind in _ONE_PICTURE if kind is not str)
_COLUMN_NAMES = ("image", "content")  # the second is that of Spark's reader of binary files
_CHANNELS = (1, 3, 4)


def _column(data: Any, name: str) -> Any:
    """The one column of a table that could hold pictures. Other data is returned as it is."""
    if tables.is_records(data):
        keys = list(data[0])
    elif isinstance(data, (pd.DataFrame, Mapping)):
        keys = list(data)
    else:
        return data
    named = keys if len(keys) == 1 else [key for key in (name, *_COLUMN_NAMES) if key in keys]
    if not named and not isinstance(data, Mapping) and len(data):
        first = data[0] if tables.is_records(data) else data.iloc[0]
        named = [key for key, value in first.items() if isinstance(value, _NOT_TEXT)]
    if not tables.matched(keys, list(map(str, named[:1]))):  # which refuses one that is there twice
        return None
    return [row.get(named[0]) for row in data] if tables.is_records(data) else data[named[0]]


def _first_value(data: Any) -> tuple[Any, list[int]]:
    """The first number in nested rows, and the shape that they would have if all were alike."""
    shape = []
    while (isinstance(data, (list, tuple)) or getattr(data, "ndim", 0) > 0) and len(data):
        shape.append(len(data))
        data = data[0]
    return data, shape


def as_pixels(data: Any, spec: Mapping[str, Any]) -> Sequence[Any] | None:
    """Integers are pictures if their last axis is one of channels, or if they have none."""
    value, shape = _first_value(data)
    wanted = spec["shape"] or []
    if not isinstance(value, (int, np.integer)) or not 2 <= len(shape) <= 4:
        return None
    with suppress(ValueError):
        if np.asarray(data[0]).dtype.kind in "fb":  # in JSON, a float may look like an integer
            return None
    is_channels_last = len(wanted) == 4 and wanted[3] in _CHANNELS and wanted[1] not in _CHANNELS
    if len(shape) > 2 and fits(shape, wanted[-len(shape) :]):  # the network's own layout
        is_grey = len(shape) == 3 and len(wanted) == 3
        if spec["dtype"] == "uint8" or not (is_channels_last or is_grey):
            return None
    if len(shape) == 2:
        return None if shape[1] == math.prod(wanted[1:]) else [data]
    if shape[-1] in _CHANNELS:
        return data if len(shape) == 4 else [data]
    is_one_with_channels_first = len(wanted) == 4 and shape[0] == wanted[1] > 1
    return None if len(shape) == 4 or is_one_with_channels_first else data


def encoded_in(data: Any, name: str) -> Sequence[Any] | None:
    """The pictures, if `data` has any that are not arrays."""
    data = _column(data, name)
    if isinstance(data, np.ndarray) and data.dtype.kind in "OUS":
        data = data.ravel().tolist() if data.shape[1:] in ((), (1,)) else None
    if isinstance(data, _ONE_PICTURE):
        return [data]
    if not isinstance(data, (list, tuple, pd.Series)):
        return None
    return list(data) if any(isinstance(item, _ONE_PICTURE) for item in data) else None


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 32


def pictures_in(data: Any, graph: Graph) -> Sequence[Any] | None:
    """None if `data` is the network's own input."""
    if graph.images is None:
        return None
    spec = graph.picture_input
    found = encoded_in(data, spec["name"])
    if "refusal" in graph.images:
        # Shorter text may be a number.
        if any(isinstance(p, _ONE_PICTURE) and not _is_short_text(p) for p in found or ()):
            raise refuse(f"This model takes tensors only, because {graph.images['refusal']}")
        return None
    if found is not None:
        return found
    column = _column(data, spec["name"])
    return as_pixels(column.tolist() if isinstance(column, pd.Series) else column, spec)


def refuse_raw_pixels(array: np.ndarray, graph: Graph) -> None:
    # Elsewhere, small integers or floats may well be features.
    is_picture = len(graph.picture_input["shape"] or ()) == 4 or graph.takes_pictures
    bound = graph.largest_value or math.inf
    if array.dtype == np.uint8:
        is_raw = array.max() > (1 if is_picture else bound)
    else:
        is_in_range = is_picture and bound < array.max() <= 255 and array.min() >= 0
        is_raw = is_in_range and (array == array.round()).all()
    if not is_raw:
        return
    advice = "Apply the evaluation transform first"
    if graph.takes_pictures:
        advice += ", or send each picture as uint8[height, width, channels] and the model will"
    else:
        advice += ", or set `raw_pixels` in model_config if the network does take them"
    raise refuse(
        f"Input {graph.picture_input['name']!r} holds raw pixels ({array.dtype}, up to "
        f"{array.max():g}), but the model expects normalised values. {advice}."
    )


def _transformed(row: int, picture: Any, graph: Graph, limit: int) -> tuple[Any, GeometryHistory]:
    assert graph.images
    try:
        pixels = pictures.decode(picture, graph.images["reading"], limit)
        array, history = transforms.apply(graph.images["steps"], pixels, limit)
    except pictures.BadPicture as error:
        raise refuse(f"The picture in row {row} {error}.") from None
    wanted = graph.picture_input["shape"]
    if wanted and not row_fits(array.shape, wanted[1:]):
        raise refuse(
            f"The picture in row {row} has {pixels.shape[1]} x {pixels.shape[0]} pixels. The "
            f"transform makes {list(array.shape)} of it, and the network takes {wanted[1:]}."
        )
    return array, history


def _each_transformed(
    given: Sequence[Any], graph: Graph, config: Config
) -> Iterator[tuple[Any, GeometryHistory]]:
    """With several threads, they decode the next batch while the caller runs the network."""
    work = (partial(_transformed, *each, graph, config["max_pixels"]) for each in enumerate(given))
    threads = min(thread_count(config), len(given))
    # An open picture may be in the request twice, and two threads must not both load it.
    if threads == 1 or not all(isinstance(each, pictures.ENCODED) for each in given):
        yield from (job() for job in work)
        return
    pool = ThreadPoolExecutor(threads, "mlflow-paddle-decode")
    try:
        waiting = deque(map(pool.submit, islice(work, threads)))
        while waiting:
            array, history = waiting.popleft().result()
            room = threads + batches.size(config, array.size) - len(waiting)
            waiting.extend(map(pool.submit, islice(work, max(room, 0))))
            yield array, history
    finally:
        pool.shutdown(cancel_futures=True)


def in_batches(
    given: Sequence[Any], graph: Graph, config: Config
) -> Iterator[tuple[np.ndarray, list[GeometryHistory]]]:
    """Yield the transformed pictures in their order. A batch ends where the size changes."""
    arrays: list[np.ndarray] = []
    histories: list[GeometryHistory] = []
    for array, history in _each_transformed(given, graph, config):
        if arrays and (
            array.shape != arrays[0].shape or len(arrays) >= batches.size(config, array.size)
        ):
            yield np.stack(arrays), histories
            arrays, histories = [], []
        arrays.append(array)
        histories.append(history)
    yield np.stack(arrays), histories
