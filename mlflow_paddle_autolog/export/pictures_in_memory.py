"""Looks for the files behind pictures that a data set holds in memory."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..serving.picture_kinds import DEEP_COLOUR, DEEP_GREY, TURNED, WIDE

FIRST_ENTRIES = 8
_DEEPEST = 3
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_OFTEN_READ_OTHERWISE = (DEEP_COLOUR, DEEP_GREY, WIDE, TURNED, "CMYK")
_TRANSPARENT = (f"transparent {mode}" for mode in ("RGBA", "LA", "RGB", "L", "P", "PA"))
# No other file can be shown to such a data set, so its way with these is not known.
TREATMENTS = dict.fromkeys([*_OFTEN_READ_OTHERWISE, *_TRANSPARENT], "refuse") | {"other": "plain"}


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
