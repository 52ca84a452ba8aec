"""Picture files to show a data set: made-up ones of every kind, and those behind its arrays."""

import io
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ..serving.picture_kinds import DEEP_COLOUR, DEEP_GREY, TURNED, WIDE
from ..serving.pictures import FORMATS

FIRST_ENTRIES = 8
_DEEPEST = 3
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_OFTEN_READ_OTHERWISE = (DEEP_COLOUR, DEEP_GREY, WIDE, TURNED, "CMYK")
_TRANSPARENT = (f"transparent {mode}" for mode in ("RGBA", "LA", "RGB", "L", "P", "PA"))
# No other file can be shown to such a data set, so its way with these is not known.
TREATMENTS = dict.fromkeys([*_OFTEN_READ_OTHERWISE, *_TRANSPARENT], "refuse") | {"other": "plain"}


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


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    value = value.to_numpy() if hasattr(type(value), "iloc") else value
    is_list = isinstance(value, np.ndarray) and value.dtype.kind in "OU" and value.ndim > 0
    if isinstance(value, (str, os.PathLike)):
        yield str(value)
    elif depth < _DEEPEST and (is_list or isinstance(value, (list, tuple, Mapping))):
        for item in islice(value.items() if isinstance(value, Mapping) else value, FIRST_ENTRIES):
            yield from _texts(item, depth + 1)


def files_named_in(attributes: Mapping[str, Any]) -> list[bytes]:
    """The first pictures of each list, by their own paths or inside a folder that it names."""
    texts = list(dict.fromkeys(text for value in attributes.values() for text in _texts(value)))
    folders = ["", *filter(os.path.isdir, texts)]
    names = [text for text in texts if text.lower().endswith(_SUFFIXES)]
    paths = (os.path.join(folder, name) for name in names for folder in folders)
    return [Path(path).read_bytes() for path in dict.fromkeys(paths) if os.path.isfile(path)]
