"""Draws objects or regions of text into a picture: once the true ones, and once those found."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .findings import Findings, Note
from .samples import Picture, Row, WorstRows

# Pixels, and the height and width in which the marks are measured, if those are others.
Canvas = Callable[[], tuple[np.ndarray, Sequence[float] | None]]

SIDE = 512
_COLOURS = {True: "#0072d6", False: "#e03400", None: "#888888"}  # also for the colour-blind
_LEGEND = "Blue is right, red is missed or wrong, and grey does not count."
_MOST_NOTES = 30


class Mark(NamedTuple):
    points: Any  # of a polygon
    text: str
    is_right: bool | None
    mask: Callable[[], np.ndarray] | None = None


def fitted(pixels: np.ndarray, size: Sequence[float] | None = None) -> Image.Image:
    """In the proportions of this height and width, and as large as samples are shown."""
    size = size or pixels.shape[:2]
    height, width = (max(round(side * SIDE / max(size)), 1) for side in size)
    return Image.fromarray(pixels).convert("RGB").resize((width, height), reducing_gap=2)


def _marked(ground: Image.Image, scale: float, marks: Sequence[Mark]) -> Picture:
    pen, notes = ImageDraw.Draw(image := ground.copy()), []
    for mark in sorted(marks, key=lambda each: each.is_right is False):  # the mistakes on top
        colour, points = _COLOURS[mark.is_right], np.reshape(mark.points, (-1, 2)) * scale
        if mark.mask:
            shade = Image.fromarray(np.uint8(mark.mask() == 1) * 110)
            image.paste(colour, mask=shade.resize(image.size))
        outline = np.vstack([points, points[:1]]).clip(-SIDE, 2 * SIDE).ravel().tolist()
        pen.line(outline, "white", 5)  # so that it shows on any ground
        pen.line(outline, colour, 3)
        if mark.text:
            left, top = points.min(axis=0).clip(0).tolist()
            notes.append(Note(left, top, mark.text, colour))
    return Picture(np.asarray(image), notes[-_MOST_NOTES:], SIDE)


class WorstMarks:
    """Keeps the pictures that have the most wrong marks."""

    def __init__(self, worst: WorstRows) -> None:
        self.worst = worst

    def offer(self, true: Sequence[Mark], found: Sequence[Mark], canvas: Canvas) -> None:
        missed, wrong = (sum(m.is_right is False for m in marks) for marks in (true, found))

        def drawn(_: int) -> Row:
            pixels, size = canvas()
            ground, scale = fitted(pixels, size), SIDE / max(size or pixels.shape[:2])
            both = {"label": true, "prediction": found}
            row: Row = {name: _marked(ground, scale, marks) for name, marks in both.items()}
            row |= {"missed": missed, "wrong": wrong}
            if any(mark.text for mark in (*true, *found)):
                row |= {f"{k} text": ", ".join(m.text for m in v) for k, v in both.items()}
            return row

        self.worst.offer(np.array([missed + wrong]), {}, drawn)

    def add_samples(self, findings: Findings) -> None:
        def caption(row: Row) -> str:
            place = row.get("place", f"row {row['row']}")
            return f"{place}: {row['missed']} missed, {row['wrong']} wrong\nlabel"

        self.worst.describe(findings, caption=caption, is_large=True, legend=_LEGEND)
