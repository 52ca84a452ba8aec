"""Files of every kind that a model may be sent, to show a data set in a real picture's place."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ..serving.picture_kinds import DEEP_COLOUR, DEEP_GREY, WIDE
from ..serving.pictures import FORMATS


def _file(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _noise(height: int, width: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 4), "uint8"))


def telling(mode: str) -> bytes:
    """A file that shows any swap of channels, any resizing, and any turning by EXIF."""
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    return _file(_noise(83, 131).convert(mode), "PNG" if mode == "RGBA" else "JPEG", exif=exif)


def tall_and_large(mode: str) -> bytes:
    """For a data set that turns or shrinks only some pictures."""
    return _file(_noise(12, 6).resize((600, 1200), Image.Resampling.NEAREST).convert(mode), "TIFF")


def _deep_colour(values: np.ndarray) -> bytes:
    """Pillow writes none."""
    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def of_each_kind(mode: str) -> Iterator[tuple[str, bytes]]:
    """With the names that `picture_kinds` has for them. `mode` is that of the real pictures."""
    clear = _noise(13, 21)
    colour = clear.convert("RGB")
    for name in ("RGB", "RGBA", "L", "LA", "P", "1"):
        yield name, _file(colour.convert(name))
    yield "CMYK", _file(colour.convert("CMYK"), "JPEG")
    for name in ("RGBA", "LA"):
        yield f"transparent {name}", _file(clear.convert(name))
    for name in ("RGB", "L", "P"):
        image = colour.convert(name)
        yield f"transparent {name}", _file(image, transparency=image.getpixel((0, 0)))
    # Dark and light, so that clipping shows, and so does any scaling.
    deep = (np.asarray(colour) ** np.float32(2)).astype("uint16")
    yield DEEP_GREY, _file(Image.fromarray(deep[..., 0]))
    yield DEEP_COLOUR, _deep_colour(deep)
    yield WIDE, _file(Image.fromarray(deep[..., 0].astype("float32")), "TIFF")
    for name in FORMATS:
        with suppress(KeyError, OSError):  # this Pillow, or this format, lacks it
            yield name, _file(colour.convert(mode), name)
