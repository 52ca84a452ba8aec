"""The steps around a text detector, which are PaddleX's own."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import refuse

# Exact, because the classes that are used here are not among PaddleX's documented ones.
REQUIREMENT = "paddlex[ocr-core]==3.7.2"


def _processor(name: str, settings: Mapping[str, Any]) -> Any:
    try:
        module = importlib.import_module("paddlex.inference.models.text_detection.processors")
        return getattr(module, name)(**settings)
    except Exception as error:  # PaddleX has an error of its own for a package that it lacks
        raise refuse(
            f"A text detector needs PaddleX to read pictures and to find polygons ({error}). "
            f'Install it with: pip install "{REQUIREMENT}"'
        ) from None


def resize(pixels: np.ndarray, settings: Mapping[str, Any]) -> np.ndarray:
    [resized], _ = _processor("DetResizeForTest", settings)([np.ascontiguousarray(pixels)])
    return resized


def polygons(
    chances: np.ndarray, size: tuple[int, int], settings: Mapping[str, Any]
) -> tuple[list[Any], list[float]]:
    """The regions in one map of text, in a picture of this height and width, and their scores."""
    [found], [scores] = _processor("DBPostProcess", settings)([chances[None]], [(*size, 1, 1)])
    return [polygon.tolist() for polygon in found], list(map(float, scores))
