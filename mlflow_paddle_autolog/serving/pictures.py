"""Decodes one picture, in any of the forms in which a user may send it."""

import base64
import binascii
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from . import picture_kinds

# Pillow knows more, and hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
ENCODED = (bytes, bytearray, memoryview, str, os.PathLike)
# Normalised values stay below this, and raw pixels rarely do.
LARGEST_NORMALISED = 32

# `library` is pillow or opencv, and `mode` RGB, BGR, RGBA or L. `upright` says whether it follows
# the EXIF orientation, as OpenCV does by default. `kinds` are its `picture_kinds.Treatments`.
Reading = Mapping[str, Any]


@dataclass
class Decoded:
    """A picture that a task has made itself, and that needs no checks."""

    rgb: np.ndarray


class BadPicture(ValueError):
    """Its text continues the sentence "The picture ..."."""


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise BadPicture(
            f"needs OpenCV, as in training ({error}). Install the model's requirements.txt"
        ) from None
    return cv2


def check_size(height: int, width: int, max_pixels: int, verb: str = "has") -> None:
    if not 0 < height * width <= max_pixels:
        limit = f"; the limit is {max_pixels:,} (`max_pixels` in model_config)"
        raise BadPicture(f"{verb} {width:,} x {height:,} pixels{limit if height * width else ''}")


def _from_text(text: str) -> bytes:
    compact = "".join(re.sub(r"(?i)^\s*data:[^,]{0,200},", "", text).split())
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise BadPicture(
            "is text, but not base64. Text is never opened as a path or a URL: send the file's "
            "bytes or, in Python, a pathlib.Path"
        ) from None


def bytes_of(picture: Any) -> bytes:
    if isinstance(picture, os.PathLike):
        with open(picture, "rb") as file:
            return file.read()
    if isinstance(picture, str):
        return _from_text(picture)
    # MLServer passes base64 on as bytes. No picture's file begins with so much text.
    is_text = re.match(rb"data:|[\w+/-]{16}", data := bytes(picture))
    return _from_text(data.decode("latin-1")) if is_text else data


def are_pixels(array: np.ndarray) -> bool:
    """JSON has no uint8, so any integers in its range count."""
    if array.dtype.kind not in "iu" or not array.size:
        return False
    return bool(array.dtype == np.uint8 or (array.min() >= 0 and array.max() <= 255))


def _from_array(picture: Any) -> Image.Image:
    if not isinstance(picture, (np.ndarray, list, tuple)):
        is_missing = picture is None or str(picture) in ("nan", "<NA>")
        raise BadPicture("is missing" if is_missing else f"is a {type(picture).__name__}")
    array = np.asarray(picture)
    while array.dtype.kind == "O" and array.size and isinstance(array.flat[0], np.ndarray):
        array = np.array(array.tolist())  # Arrow and Spark deliver arrays of arrays
    if not (are_pixels(array) and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,), (4,))):
        raise BadPicture(f"is {array.dtype}{list(array.shape)}, not uint8[height, width, channels]")
    return Image.fromarray(np.uint8(array[..., 0] if array.shape[2:] == (1,) else array))


def _with_opencv(data: bytes, mode: str, upright: bool) -> np.ndarray | None:
    """None for a format that OpenCV lacks."""
    cv2 = opencv()
    flag = cv2.IMREAD_GRAYSCALE if mode == "L" else cv2.IMREAD_COLOR
    flag |= 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
    array = cv2.imdecode(np.frombuffer(data, np.uint8), flag)
    return array[..., ::-1] if array is not None and mode == "RGB" else array


def _decode(picture: Any, reading: Reading, max_pixels: int) -> np.ndarray:
    mode, data = reading["mode"], None
    if isinstance(picture, Decoded):
        return picture.rgb if mode == "RGB" else _decode(picture.rgb, reading, max_pixels)
    if isinstance(picture, ENCODED):
        image: Image.Image = Image.open(io.BytesIO(data := bytes_of(picture)), formats=FORMATS)
    else:
        image = picture if isinstance(picture, Image.Image) else _from_array(picture)
    check_size(image.height, image.width, max_pixels)
    if picture_kinds.has_several(image):
        raise BadPicture("has several pages or frames. Send each as a picture of its own")
    is_deep = picture_kinds.has_deep_colour(image)
    image.load()  # for OpenCV too, which would fill a truncated picture with grey
    kind, uses_opencv = picture_kinds.kind_of(image, is_deep), reading["library"] == "opencv"
    treatments = reading.get("kinds") or picture_kinds.USUAL[reading["library"]]
    if trait := picture_kinds.refused(image, kind, treatments):
        raise BadPicture(
            f"is of the kind {trait!r}, which the model cannot read as training would have. "
            "Convert it as your data set does, and send the result"
        )
    upright, treatment = reading.get("upright", uses_opencv), treatments.get(kind, "plain")
    if uses_opencv and treatment == "plain":
        if data and (array := _with_opencv(data, mode, upright)) is not None:
            return array
        treatment = "shift" if kind == picture_kinds.DEEP_GREY else treatment
    if upright:
        image = ImageOps.exif_transpose(image) or image
    image = picture_kinds.treated(image, treatment)
    if image.mode == "P" and mode != "RGBA":
        image = image.convert("RGBA")  # the same colours, without a warning about transparency
    array = np.asarray(image.convert("RGB" if mode == "BGR" else mode))
    return array[..., ::-1] if mode == "BGR" else array


@contextmanager
def as_bad_picture(
    picture: Any, max_pixels: int, formats: Sequence[str] = FORMATS
) -> Iterator[None]:
    """Whatever reading it raises in the block."""
    try:
        yield
    except (BadPicture, MemoryError):
        raise
    except Image.UnidentifiedImageError:
        hint = ". Text is read as base64, never as a path" if isinstance(picture, str) else ""
        raise BadPicture(f"is none of {', '.join(formats)}{hint}") from None
    except Image.DecompressionBombError as error:
        raise BadPicture(f"has too many pixels (`max_pixels` is {max_pixels:,}): {error}") from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise BadPicture(f"cannot be read: {error}") from None


def decode(picture: Any, reading: Reading, max_pixels: int) -> np.ndarray:
    """Return its uint8 pixels: height and width and, unless the mode is grey, channels."""
    with as_bad_picture(picture, max_pixels):
        return _decode(picture, reading, max_pixels)
