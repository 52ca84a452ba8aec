"""Reads one sample from a copy of a data set, to learn how it gives pictures to its transform."""

import importlib
import io
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from PIL import Image

from ..patching import Patch
from ..serving import picture_kinds, pictures
from ..serving.graphs import short_reason
from ..upstream.paddle_core import to_numpy
from . import picture_files
from .messages import DatasetParts
from .transform_steps import UnsupportedTransform

NO_LIMIT = 2**40
_CHANGED_BEFORE = "its data set changes each picture before the transform gets it"


class PictureSource(NamedTuple):
    """How a picture reaches a transform."""

    reading: dict[str, Any]
    form: str  # image, uint8, float32, or path for PaddleSeg
    real: Any = None  # one of the user's pictures


class OpenedPictures(ExitStack):
    """While its block runs, it notes the pictures that are opened, and can replace one."""

    def __init__(self) -> None:
        super().__init__()
        self.opened: list[tuple[str, bytes]] = []  # the library, and the file's content
        self._replacements: dict[bytes, bytes] = {}

    def __enter__(self) -> "OpenedPictures":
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
    return np.array_equal(one, other) or (
        one.shape == other.shape and np.allclose(one, other, rtol=1e-5, atol=1e-6)
    )


def _reads_so(pixels: np.ndarray, data: bytes, reading: pictures.Reading) -> bool:
    with suppress(pictures.BadPicture):
        return _is_same(pictures.decode(data, reading, NO_LIMIT), pixels)
    return False


def _readings_of(pixels: np.ndarray, library: str, data: bytes) -> Iterator[dict[str, Any]]:
    """The ways of decoding a file that give these pixels. `library` is the likelier."""
    ways: list[dict[str, Any]] = []
    for name in dict.fromkeys([library, "pillow"]):
        ways += [{"library": name}, {"library": name, "upright": name == "pillow"}]
    modes = ["RGB", "BGR"] if (mode := _mode_of(pixels)) == "RGB" else [mode]
    readings = ({**way, "mode": each} for way in ways for each in modes)
    return (reading for reading in readings if _reads_so(pixels, data, reading))


def _mode_of(pixels: np.ndarray) -> str:
    return {(3,): "RGB", (4,): "RGBA"}.get(pixels.shape[2:], "L")


def _given_to_transform(parts: DatasetParts, transform: Any, index: int = 0) -> Any:
    """Read one sample. With no `transform`, stop when the data set comes to that."""
    calls = []

    def spy(given: Any) -> Any:
        calls.append(given.copy())
        if transform is None:
            raise StopIteration
        calls.append(_first_field(result := transform(given)))
        return result

    dataset: Any = object.__new__(parts.kind)
    is_list = isinstance(parts.attributes[parts.transform_name], list)
    # What it caches in this call must not keep it from opening the file in the next.
    own = {k: copy(v) if isinstance(v, (dict, list)) else v for k, v in parts.attributes.items()}
    vars(dataset).update(own, **{parts.transform_name: [spy] if is_list else spy})
    try:
        is_stream = isinstance(dataset, paddle.io.IterableDataset)
        sample = next(islice(dataset, index, None)) if is_stream else dataset[index]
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


def _read_instead(
    parts: DatasetParts, files: OpenedPictures, real: bytes, other: bytes
) -> np.ndarray:
    files.opened.clear()
    with files.replacing(real, other):
        return to_numpy(_given_to_transform(parts, None))


def _treatments(
    read: Callable[[bytes], np.ndarray], reading: pictures.Reading, real: np.ndarray
) -> dict[str, str]:
    """How the data set reads each kind of picture. One that is read in another way is left out."""
    found = {picture_kinds.TURNED: "plain"}  # the reading itself has been proved on one
    for kind, data in picture_files.of_each_kind(_mode_of(real)):
        pixels = None
        with suppress(UnsupportedTransform):
            pixels = read(data)
        if pixels is None or _mode_of(pixels) != _mode_of(real):  # no training can have had one
            found |= {} if "-bit" in kind else {kind: "plain"}
            continue
        others = ["shift"] if "-bit" in kind else ["white", "black"] * ("transparent" in kind)
        for way in ["plain", *others]:
            if _reads_so(pixels, data, {**reading, "kinds": {"other": "plain", kind: way}}):
                found[kind] = way
                break
    return found


def _by_files(parts: DatasetParts, form: str, known: list[bytes]) -> PictureSource:
    """For pictures in memory. One of the first must be a known file's, and not a grey one."""
    for index in range(picture_files.FIRST_ENTRIES):
        with suppress(UnsupportedTransform, OSError):
            pixels = to_numpy(_given_to_transform(parts, None, index))
            if pixels.shape[2:] == (3,) and _is_same(pixels, pixels[..., ::-1]):
                continue
            for data in known[index:] + known[:index]:
                if Image.open(io.BytesIO(data)).size not in (size := pixels.shape[:2], size[::-1]):
                    continue
                for library in ("pillow", "opencv"):
                    for reading in _readings_of(pixels, library, data):
                        reading["kinds"] = dict(picture_files.TREATMENTS)
                        if _reads_so(pixels, data, reading):
                            return PictureSource(reading, form, data)
    raise UnsupportedTransform(
        "its data set holds pictures in memory, and its files do not show how they were read"
    )


def _in_memory(parts: DatasetParts, given: Any, form: str) -> PictureSource:
    """Without a file to compare with, only pixels that were not scaled count as a picture."""
    pixels = to_numpy(given)
    is_scaled = pixels.dtype.kind == "f" and pixels.max() <= pictures.LARGEST_NORMALISED
    is_palette = getattr(given, "mode", "L") not in ("RGB", "L", "RGBA")
    if is_scaled or is_palette or not np.array_equal(pixels, np.uint8(pixels)):
        raise UnsupportedTransform(_CHANGED_BEFORE)
    if parts.may_be_opencvs and _mode_of(pixels) != "L":
        raise UnsupportedTransform(
            "its data set holds pictures in memory that OpenCV may have read, in BGR order, and "
            "has no paths of their files to show it"
        )
    return PictureSource({"library": "pillow", "mode": _mode_of(pixels)}, form, np.uint8(pixels))


def observe(parts: DatasetParts, transform: Any, files: OpenedPictures) -> PictureSource | None:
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
    for library, data in (opened := list(files.opened)):
        # This picture may be grey, say, or of the very size that the data set makes.
        read = partial(_read_instead, parts, files, data)
        other = read(telling := picture_files.telling(_mode_of(pixels)))
        if not files.opened:
            break  # a cache outside the data set has it now
        if reading := next(_readings_of(other, library, telling), None):
            reading["kinds"] = _treatments(read, reading, pixels)
            large = picture_files.tall_and_large(_mode_of(pixels))
            as_it_is = {**reading, "kinds": {"other": "plain"}}
            if _reads_so(pixels, data, reading) and _reads_so(read(large), large, as_it_is):
                return PictureSource(reading, form, data)
    if files.opened:
        raise UnsupportedTransform(_CHANGED_BEFORE)
    known = [data for _, data in opened] + picture_files.files_named_in(parts.attributes)
    return _by_files(parts, form, known) if known else _in_memory(parts, given, form)
