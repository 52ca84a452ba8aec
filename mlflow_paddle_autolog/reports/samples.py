"""Keeps the few rows of an evaluation that the network got most wrong."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .findings import Findings, NoReport, Note, Sheet, as_array
from .pictures import as_pixels, is_picture

Inputs = Mapping[str, Any]  # by name: a batch of tensors, or of anything that takes a row's index
Row = dict[str, Any]

_LONGEST_SIDE, _MOST_VALUES, _MOST_ON_SHEET = 320, 64, 24


@dataclass
class Picture:
    pixels: np.ndarray
    notes: Sequence[Note] = ()
    longest_side: int = _LONGEST_SIDE

    def __post_init__(self) -> None:
        stride = math.ceil(max(self.pixels.shape[:2]) / self.longest_side)
        self.pixels = self.pixels[::stride, ::stride].copy()


def _shown(value: Any) -> Picture | str:
    if isinstance(value, (str, Picture)):
        return value
    if is_picture((array := as_array(value)).shape):
        return Picture(as_pixels(array))
    first = array.ravel()[:_MOST_VALUES].tolist()
    text = ", ".join(f"{each:.4g}" if isinstance(each, float) else str(each) for each in first)
    return text + ", …" * (array.size > _MOST_VALUES)


def _label_and_prediction(row: Row) -> str:
    label, prediction = (
        f"{row[key]:.4g}" if isinstance(row[key], float) else row[key]
        for key in ("label", "prediction")
    )
    return f"label: {label}\npredicted: {prediction}"


class _Kept(NamedTuple):
    rank: tuple[float, int]  # no two are equal, so rows are never compared
    row: Row


class WorstRows:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.places: Sequence[str] = ()  # where the rows of the next offers come from, if known
        self._kept: list[_Kept] = []  # a heap, with the least wrong on top
        self._seen = 0

    def offer(self, errors: np.ndarray, inputs: Inputs, describe: Callable[[int], Row]) -> None:
        """Take a batch's errors. `describe` gives the columns of a row that is kept."""
        first, self._seen = self._seen, self._seen + len(errors)
        places, self.places = self.places[: len(errors)], self.places[len(errors) :]
        for index in np.argsort(-errors, kind="stable")[: self.limit].tolist():
            rank = float(errors[index]), -(first + index)
            is_full = len(self._kept) == self.limit
            if rank[0] == -math.inf or (is_full and rank < self._kept[0].rank):
                break
            row: Row = {"row": first + index} | ({"place": places[index]} if places else {})
            for name, batch in inputs.items():
                if len(batch) == len(errors):
                    row["input" if len(inputs) == 1 else f"input {name}"] = _shown(batch[index])
            push = heapq.heappushpop if is_full else heapq.heappush
            push(self._kept, _Kept(rank, row | describe(index)))

    def describe(
        self,
        findings: Findings,
        name: Callable[[Row], Row] = lambda row: {},
        caption: Callable[[Row], str] = _label_and_prediction,
        **layout: Any,
    ) -> None:
        """Add the rows, after `name` has put in the names of classes, and a sheet of pictures."""
        findings.samples = [kept.row | name(kept.row) for kept in sorted(self._kept, reverse=True)]
        sheet = Sheet([], [], **layout)
        for row in findings.samples:
            pictures = {key: v for key, v in row.items() if isinstance(v, Picture)}
            if len(sheet.pictures) + len(pictures) <= _MOST_ON_SHEET:
                sheet.pictures += [each.pixels for each in pictures.values()]
                sheet.notes += [each.notes for each in pictures.values()]
                sheet.captions += [caption(row) if i == 0 else k for i, k in enumerate(pictures)]
        if sheet.pictures:
            findings.charts["samples/worst.png"] = sheet


class SamplesOnly:
    """The report of a front end that works out its scores itself."""

    is_unclear = False

    def __init__(self, tally: Any) -> None:
        self.tally = tally

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        found = Findings()
        if self.tally:
            self.tally.add_samples(found)
        if not found.samples:
            raise NoReport
        return found
