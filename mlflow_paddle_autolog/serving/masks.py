"""The forms in which a mask fits into a reply."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from .config import one_of

# Without a value, each task has its own default.
SETTINGS = {"mask_format": one_of(None, "array", "rle", "png", is_param=True)}


def _compressed(runs: np.ndarray) -> str:
    """COCO's text: a run less the one two before it, five bits to a character, lowest first."""
    differences = runs.copy()
    differences[3:] -= runs[1:-2]
    groups = differences[:, None] >> np.arange(0, 40, 5)
    has_more = (groups >> 5) != -((groups >> 4) & 1)  # than the sign
    is_used = np.roll(has_more, 1, axis=1)
    is_used[:, 0] = True
    return (48 + (groups & 31) + 32 * has_more)[is_used].astype("uint8").tobytes().decode()


def as_rle(is_inside: np.ndarray) -> dict[str, Any]:
    """The lengths of the runs down its columns, outside first, as pycocotools decodes them."""
    pixels = is_inside.ravel("F")
    changes = np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
    edges = np.concatenate([[0] * (1 + bool(pixels[0])), changes, [pixels.size]])
    return {"size": list(is_inside.shape), "counts": _compressed(np.diff(edges))}


def as_png(ids: np.ndarray) -> str:
    """In base64. It has 8 bits unless an id needs 16, and -1 becomes the highest value."""
    file = io.BytesIO()
    Image.fromarray(ids.astype("uint8" if ids.max() < 255 else "uint16")).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def encoded(mask: np.ndarray, form: str) -> Any:
    """`mask` has 1 inside."""
    if form == "array":
        return mask.tolist()
    return as_png(mask) if form == "png" else as_rle(mask == 1)
