"""Turns a DB detector's map of text into polygons, with the results of PaddleOCR's own decoding."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import mlflow_error

REQUIREMENTS = ["opencv-python-headless", "pyclipper"]
_THINNEST, _THINNEST_WIDENED = 3, 5  # in pixels of the map


def libraries() -> tuple[Any, Any]:
    try:
        import cv2
        import pyclipper
    except ImportError as error:
        raise mlflow_error(
            f"Finding text needs OpenCV and pyclipper ({error}). Install the model's "
            "requirements.txt, or mlflow-paddle-autolog's extra `ocr`."
        ) from None
    return cv2, pyclipper


def rectangle(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The smallest around the points, clockwise from its top left corner, and its shorter side."""
    cv2, _ = libraries()
    found = cv2.minAreaRect(points)
    corners = sorted(cv2.boxPoints(found).tolist(), key=lambda corner: corner[0])
    left, right = (sorted(side, key=lambda c: c[1]) for side in (corners[1::-1], corners[:1:-1]))
    return np.array([left[0], *right, left[1]], "float32"), min(found[1])


def _mean_inside(chances: np.ndarray, polygon: np.ndarray) -> float:
    cv2, _ = libraries()
    last = np.array(chances.shape[::-1]) - 1
    left, top = start = np.floor(polygon.min(axis=0)).clip(0, last).astype(int)
    right, bottom = np.ceil(polygon.max(axis=0)).clip(0, last).astype(int)
    window = chances[top : bottom + 1, left : right + 1]
    inside = np.zeros(window.shape, "uint8")
    cv2.fillPoly(inside, [(polygon - start).astype("int32")], 1)
    return cv2.mean(window, inside)[0]


def _widened(polygon: np.ndarray, ratio: float) -> np.ndarray | None:
    """The network has learnt to mark a shrunken region. None if it does not grow into one piece."""
    cv2, pyclipper = libraries()
    offset = pyclipper.PyclipperOffset()
    offset.AddPath(polygon.tolist(), pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    pieces = offset.Execute(cv2.contourArea(polygon) * ratio / cv2.arcLength(polygon, True))
    return np.array(pieces[0], "int32") if len(pieces) == 1 else None


def _outlines(
    chances: np.ndarray, settings: Mapping[str, Any]
) -> Iterator[tuple[np.ndarray, float]]:
    cv2, _ = libraries()
    is_text = (chances > settings.get("thresh", 0.3)).view("uint8")
    if settings.get("use_dilation"):
        is_text = cv2.dilate(is_text, np.ones((2, 2), "uint8"))
    # All of them. The suite stops at `max_candidates`, and so loses the top of a dense page.
    for contour in cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if settings.get("box_type") == "poly":
            tolerance = 0.002 * cv2.arcLength(contour, True)
            if len(outline := cv2.approxPolyDP(contour, tolerance, True)[:, 0]) >= 4:
                yield outline, _mean_inside(chances, outline)
            continue
        outline, thickness = rectangle(contour)
        if thickness >= _THINNEST:
            is_exact = settings.get("score_mode") == "slow"
            yield outline, _mean_inside(chances, contour[:, 0] if is_exact else outline)


def find(
    chances: np.ndarray, size: tuple[int, int], settings: Mapping[str, Any], threshold: float
) -> Iterator[tuple[list[list[int]], float]]:
    """Each region's polygon in a picture of this height and width, and its score.

    `settings` are those of PaddleOCR's DBPostProcess.
    """
    chances = chances.astype("float32", copy=False)
    scale = np.divide(size, chances.shape)[::-1]
    for outline, score in _outlines(chances, settings):
        if score < threshold:
            continue
        if (polygon := _widened(outline, settings.get("unclip_ratio", 2.0))) is None:
            continue
        corners, thickness = rectangle(polygon)
        if thickness >= _THINNEST_WIDENED:
            points = polygon if settings.get("box_type") == "poly" else corners
            yield (points * scale).round().clip(0, size[::-1]).astype(int).tolist(), score
