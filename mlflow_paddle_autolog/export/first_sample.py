"""Reads one sample from a copy of a data set, to learn how it gives pictures to its transform."""

import importlib
import io
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from PIL import ExifTags, Image

from ..internals.paddle_core import to_numpy
from ..patching import Patch
from ..serving import pictures
from ..serving.graphs import short_reason
from .messages import DatasetParts
from .transform_steps import UnsupportedTransform

NO_LIMIT = 2**40
_MODES = ("RGB", "BGR", "L", "RGBA")
_CHANGED_BEFORE = "its data set changes each picture before the transform gets it"


class Source(NamedTuple):
    """How a picture reaches a transform."""

    reading: dict[str, Any]
    form: str  # image, uint8, float32, or path for PaddleSeg
    real: Any = None  # one of the user's pictures


class Files(ExitStack):
    """While its block runs, it notes the pictures that are opened, and can replace one."""

    def __init__(self) -> None:
        super().__init__()
        self.opened: list[tuple[str, bytes]] = []  # the library, and the file's content
        self._replacements: dict[bytes, bytes] = {}

    def __enter__(self) -> "Files":
        self._folder = self.enter_context(tempfile.TemporaryDirectory())
        self.enter_context(Patch(Image, "open", partial(self._open, "pillow")))
        with suppress(ImportError):
            cv2 = importlib.import_module("cv2")
            for name in ("imread", "imdecode"):
                self.enter_context(Patch(cv2, name, partial(self._open, "opencv")))
        return self

    @contextmanager
    def replacing(self, content: bytes, other: bytes) -> Iterator[None]:
        self._replacements = {content: other}
        try:
            yield
        finally:
            self._replacements = {}

    def _open(self, library: str, original: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        is_path, is_file = isinstance(source, (str, os.PathLike)), hasattr(source, "read")
        data = Path(source).read_bytes() if is_path else source.read() if is_file else bytes(source)
        self.opened.append((library, data))
        data = self._replacements.get(data, data)
        if is_path:
            Path(source := os.path.join(self._folder, str(len(self.opened)))).write_bytes(data)
        else:
            source = io.BytesIO(data) if is_file else np.frombuffer(data, "uint8")
        return original(source, *args, **kwargs)


def _first_field(sample: Any) -> np.ndarray:
    if isinstance(sample, Mapping):
        return to_numpy(sample["img"] if "img" in sample else next(iter(sample.values())))
    return to_numpy(sample[0] if isinstance(sample, (list, tuple)) else sample)


def _is_same(one: np.ndarray, other: np.ndarray) -> bool:
    one, other = np.squeeze(one), np.squeeze(other)
    other = other.ravel() if one.ndim == 1 else other
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-5, atol=1e-6)


def _reading_of(pixels: np.ndarray, library: str, data: bytes) -> dict[str, Any] | None:
    """The way of decoding a file that gives these pixels."""
    ways: list[dict[str, Any]] = [{"library": name} for name in (library, "pillow")]
    ways.append({"library": "pillow", "upright": True})
    for reading in ({**way, "mode": mode} for way in ways for mode in _MODES):
        with suppress(pictures.BadPicture):
            if _is_same(pictures.decode(data, reading, NO_LIMIT), pixels):
                return reading
    return None


def _telling_picture(mode: str) -> bytes:
    """A file that shows any swap of channels, any resizing, and any turning by EXIF."""
    pixels = np.random.default_rng(0).integers(0, 256, (83, 131, 4), "uint8")
    image = Image.fromarray(pixels).convert("RGB" if mode == "BGR" else mode)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image.save(file := io.BytesIO(), "PNG" if mode == "RGBA" else "JPEG", exif=exif)
    return file.getvalue()


def _in_memory(given: Any, pixels: np.ndarray, form: str) -> Source:
    """Without a file to compare with, only pixels that were not scaled count as a picture."""
    is_scaled = pixels.dtype.kind == "f" and pixels.max() <= pictures.LARGEST_NORMALISED
    is_palette = getattr(given, "mode", "L") not in _MODES
    if is_scaled or is_palette or not np.array_equal(pixels, np.uint8(pixels)):
        raise UnsupportedTransform(_CHANGED_BEFORE)
    mode = {(3,): "RGB", (4,): "RGBA"}.get(pixels.shape[2:], "L")
    return Source({"library": "pillow", "mode": mode}, form, np.uint8(pixels))


def _given_to_transform(parts: DatasetParts, transform: Any) -> Any:
    """Read the first sample. With no `transform`, stop when the data set comes to that."""
    calls = []

    def spy(given: Any) -> Any:
        calls.append(given.copy())
        if transform is None:
            raise StopIteration
        calls.append(_first_field(result := transform(given)))
        return result

    dataset: Any = object.__new__(parts.kind)
    is_list = isinstance(parts.attributes[parts.transform_name], list)
    vars(dataset).update(parts.attributes, **{parts.transform_name: [spy] if is_list else spy})
    try:
        is_stream = isinstance(dataset, paddle.io.IterableDataset)
        sample = next(iter(dataset)) if is_stream else dataset[0]
        final = _first_field(parts.collate([sample]) if parts.collate else sample)
    except Exception as error:
        if calls and transform is None:
            return calls[0]
        reason = short_reason(error)
        raise UnsupportedTransform(f"a copy of its data set gives no sample ({reason})") from None
    if not calls:
        raise UnsupportedTransform("its data set does not apply its transform")
    if transform is not None and not _is_same(final, calls[1]):
        raise UnsupportedTransform(
            "its data set or its loader changes each picture after the transform"
        )
    return calls[0]


def observe(parts: DatasetParts, transform: Any, files: Files) -> Source | None:
    """Read the first sample, with `transform` in the data set. None if that gets a path."""
    given = _given_to_transform(parts, transform)
    if isinstance(given, Mapping) and isinstance(given.get("img"), str):
        return None
    form = "image" if isinstance(given, Image.Image) else str(getattr(given, "dtype", ""))
    pixels = to_numpy(given)
    is_picture = pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,), (4,))
    if not is_picture or form not in ("image", "uint8", "float32", "float64"):
        found = f"{form or type(given).__name__}{list(pixels.shape)}"
        raise UnsupportedTransform(f"its data set gives the transform {found}, which is no picture")
    form = form.replace("64", "32")
    if not files.opened:
        return _in_memory(given, pixels, form)
    for library, data in list(files.opened):
        if reading := _reading_of(pixels, library, data):
            # This picture may be grey, say, or of the very size that the data set makes.
            files.opened.clear()
            with files.replacing(data, telling := _telling_picture(reading["mode"])):
                other = to_numpy(_given_to_transform(parts, None))
            is_cached = not files.opened
            if is_cached or (reading := _reading_of(other, library, telling)):
                return Source(reading, form, data)
    raise UnsupportedTransform(_CHANGED_BEFORE)
