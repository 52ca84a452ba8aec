"""Cuts lines of text out of a page, and puts them in the order in which they are read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import regions

_TALL = 1.5  # a region this much higher than wide is vertical text, as in PaddleOCR


@dataclass
class Line:
    polygon: list[list[int]]
    corners: np.ndarray  # of the rectangle around it, clockwise from the top left one
    width: int
    height: int
    is_upside_down: bool = False  # once it is cut out

    @classmethod
    def around(cls, polygon: list[list[int]]) -> "Line":
        corners, _ = regions.rectangle(np.array(polygon, "int32"))
        top, right, bottom, left = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
        return cls(polygon, corners, int(max(top, bottom)), int(max(left, right)))

    @property
    def is_vertical(self) -> bool:
        return self.height >= _TALL * self.width

    @property
    def length(self) -> int:
        return self.height if self.is_vertical else self.width

    @property
    def thickness(self) -> int:
        return self.width if self.is_vertical else self.height

    @property
    def direction(self) -> complex:
        """From its left end to its right end, as its letters stand."""
        along = complex(*(self.corners[3 if self.is_vertical else 1] - self.corners[0]))
        return along / abs(along) * (-1 if self.is_upside_down else 1)

    def cut_from(self, page: np.ndarray) -> np.ndarray:
        """It comes out level. A vertical line is laid on its left side."""
        cv2, _ = regions.libraries()
        size = self.width, self.height
        level = (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size).astype("float32")
        warp = cv2.getPerspectiveTransform(self.corners, level)
        pixels = cv2.warpPerspective(
            page, warp, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        return np.rot90(pixels, self.is_vertical + 2 * self.is_upside_down)


def _direction_of_most(lines: Sequence[Line]) -> complex:
    """The median, by their lengths, of those lines that run to the same side as most text."""
    directions = np.array([line.direction for line in lines])
    lengths = np.array([line.length for line in lines])
    sides = np.round(np.angle(directions) / (np.pi / 2)).astype(int) % 4
    chosen = np.flatnonzero(sides == (side := np.bincount(sides, lengths).argmax()))
    chosen = chosen[np.argsort(np.angle(directions[chosen] / 1j**side))]
    sums = lengths[chosen].cumsum()
    return directions[chosen[np.searchsorted(sums, sums[-1] / 2)]]


def reading_order(lines: Sequence[Line], right_to_left: bool = False) -> list[int]:
    """Their places in `lines`: row by row, on a page that is turned so that its text is level."""
    if not lines:
        return []
    level = np.array([line.corners @ [1, 1j] for line in lines]) / _direction_of_most(lines)
    thickness = np.array([min(line.width, line.height) for line in lines])
    # For a line across the others, that is beside its upper end.
    middles = level.imag.min(axis=1) + thickness / 2
    starts = (level.real * (-1 if right_to_left else 1)).min(axis=1)
    rows: list[list[int]] = []
    for at in np.argsort(middles, kind="stable").tolist():
        first = rows[-1][0] if rows else at
        if not rows or middles[at] - middles[first] >= thickness[[at, first]].min() / 2:
            rows.append([])
        rows[-1].append(at)
    return [at for row in rows for at in sorted(row, key=starts.__getitem__)]
