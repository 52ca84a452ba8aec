"""The objects in one picture, and the pictures in which a detector makes the most mistakes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .marks import Canvas, Mark, WorstMarks

_LEAST_OVERLAP = 0.5


class Objects(NamedTuple):
    boxes: np.ndarray  # left, top, right and bottom
    classes: Sequence[int]
    scores: Sequence[float] | None = None  # of those that were found
    crowds: Sequence[bool] | None = None  # of true ones: nothing that is found in a crowd counts
    mask: Callable[[int], np.ndarray] | None = None


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def _verdicts(true: Objects, found: Objects, kept: list[int]) -> tuple[list[Any], list[Any]]:
    """Each found object, the surest first, takes the free one of its class that it fits best."""
    crowds = np.array(true.crowds or [False] * len(true.boxes), bool)
    of_true: list[bool | None] = [None if is_crowd else False for is_crowd in crowds]
    of_found: list[bool | None] = []
    for at in kept:
        box, is_alike = found.boxes[at], np.equal(true.classes, found.classes[at])
        lower, upper = np.fmax(true.boxes[:, :2], box[:2]), np.fmin(true.boxes[:, 2:], box[2:])
        shared = _area(np.hstack([lower, upper])) * is_alike
        overlaps = shared / (_area(box) + (_area(true.boxes) - shared) * ~crowds).clip(1e-9)
        free = overlaps * [verdict is False for verdict in of_true]
        if is_right := bool(free.max(initial=0) >= _LEAST_OVERLAP):
            of_true[free.argmax()] = True
        is_in_crowd = (overlaps[crowds] >= _LEAST_OVERLAP).any()
        of_found.append(None if is_in_crowd and not is_right else is_right)
    return of_true, of_found


class WorstObjects(WorstMarks):
    def add(
        self, true: Objects, found: Objects, names: Sequence[Any], threshold: float, canvas: Canvas
    ) -> None:
        """Of those that were found, it takes the ones above the threshold."""

        def mark(objects: Objects, at: int, is_right: bool | None) -> Mark:
            left, top, right, bottom = objects.boxes[at]
            index = int(objects.classes[at])
            text = str(names[index] if index < len(names) else index)
            text += "" if objects.scores is None else f" {objects.scores[at]:.2f}"
            mask = partial(objects.mask, at) if objects.mask else None
            return Mark([left, top, right, top, right, bottom, left, bottom], text, is_right, mask)

        scores = np.array(found.scores, float)
        kept = np.argsort(-scores, kind="stable")[: (scores > threshold).sum()].tolist()
        of_true, of_found = _verdicts(true, found, kept)
        marks = [mark(found, *pair) for pair in zip(kept, of_found, strict=True)]
        self.offer([mark(true, *pair) for pair in enumerate(of_true)], marks, canvas)
