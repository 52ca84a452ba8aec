"""Reads one sample from a copy of a data set, to learn how it gives pictures to its transform."""

import importlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from PIL import Image

from ...patching import Patch
from ..runtime import pictures
from ..runtime.graphs import short_reason
from ..training_data import DatasetParts
from .transform_steps import Unfaithful

NO_LIMIT = 2**40
_MODES = ("RGB", "BGR", "L", "RGBA")


class Source(NamedTuple):
    """How a picture reaches a transform."""

    reading: dict[str, str]
    form: str  # image, uint8, float32, or path for PaddleSeg
    real: Any = None  # one of the user's pictures


@contextmanager
def files_noted() -> Iterator[list[tuple[str, bytes]]]:
    """Yield a list that gets the library and the content of each picture that is opened."""
    opened: list[tuple[str, bytes]] = []

    def noting(library: str) -> Callable[..., Any]:
        def call(original: Callable[..., Any], source: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(source, (str, os.PathLike)):
                opened.append((library, Path(source).read_bytes()))
            elif hasattr(source, "read"):
                opened.append((library, data := source.read()))
                source = io.BytesIO(data)
            else:
                opened.append((library, bytes(source)))
            return original(source, *args, **kwargs)

        return call

    with ExitStack() as patches:
        patches.enter_context(Patch(Image, "open", noting("pillow")))
        with suppress(ImportError):
            cv2 = importlib.import_module("cv2")
            for name in ("imread", "imdecode"):
                patches.enter_context(Patch(cv2, name, noting("opencv")))
        yield opened


def as_array(value: Any) -> np.ndarray:
    return value.numpy() if isinstance(value, paddle.Tensor) else np.array(value)


def _first_field(sample: Any) -> np.ndarray:
    if isinstance(sample, Mapping):
        return as_array(sample["img"] if "img" in sample else next(iter(sample.values())))
    return as_array(sample[0] if isinstance(sample, (list, tuple)) else sample)


def _is_same(one: np.ndarray, other: np.ndarray) -> bool:
    one, other = np.squeeze(one), np.squeeze(other)
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-5, atol=1e-6)


def _source_of(given: Any, opened: list[tuple[str, bytes]]) -> Source:
    form = "image" if isinstance(given, Image.Image) else str(getattr(given, "dtype", ""))
    pixels = as_array(given)
    is_picture = pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,), (4,))
    if not is_picture or form not in ("image", "uint8", "float32", "float64"):
        found = f"{form or type(given).__name__}{list(pixels.shape)}"
        raise Unfaithful(f"its data set gives the transform {found}, which is no picture")
    form = form.replace("64", "32")
    for library, data in list(opened):
        for reading in ({"library": library, "mode": mode} for mode in _MODES):
            with suppress(pictures.BadPicture):
                if _is_same(pictures.decode(data, reading, NO_LIMIT), pixels):
                    return Source(reading, form, data)
    # It holds its pictures in memory, and there only pixels that were not scaled are pictures.
    is_scaled = pixels.dtype.kind == "f" and pixels.max() <= pictures.LARGEST_NORMALISED
    is_palette = getattr(given, "mode", "L") not in _MODES
    if opened or is_scaled or is_palette or not np.array_equal(pixels, np.uint8(pixels)):
        raise Unfaithful("its data set changes each picture before the transform gets it")
    mode = {(3,): "RGB", (4,): "RGBA"}.get(pixels.shape[2:], "L")
    return Source({"library": "pillow", "mode": mode}, form, np.uint8(pixels))


def observe(parts: DatasetParts, transform: Any, opened: list[tuple[str, bytes]]) -> Source | None:
    """Read the first sample, with `transform` in the data set. None if that gets a path."""
    calls = []

    def spy(given: Any) -> Any:
        before = given.copy()
        calls.append((before, _first_field(result := transform(given))))
        return result

    dataset: Any = object.__new__(parts.kind)
    is_list = isinstance(parts.attributes[parts.transform_name], list)
    vars(dataset).update(parts.attributes, **{parts.transform_name: [spy] if is_list else spy})
    try:
        is_stream = isinstance(dataset, paddle.io.IterableDataset)
        sample = next(iter(dataset)) if is_stream else dataset[0]
        final = _first_field(parts.collate([sample]) if parts.collate else sample)
    except Exception as error:
        reason = short_reason(error)
        raise Unfaithful(f"a copy of its data set gives no sample ({reason})") from None
    if not calls:
        raise Unfaithful("its data set does not apply its transform")
    given, result = calls[0]
    if not _is_same(final, result):
        raise Unfaithful("its data set or its loader changes each picture after the transform")
    if isinstance(given, Mapping) and isinstance(given.get("img"), str):
        return None
    return _source_of(given, opened)
