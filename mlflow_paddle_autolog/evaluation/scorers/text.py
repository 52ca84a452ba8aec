"""A text recogniser, a text detector and a page reader."""

import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...reports.findings import Findings
from ...reports.text_lines import LineScores
from ...reports.text_regions import Region, RegionScores
from ...serving.config import is_integer
from ...serving.ocr import documents
from ..data.examples import BadExample, Example
from .base import USUAL_LABELS, Scorer, as_numbers, as_value

_ILLEGIBLE = ("*", "###")
_WITHOUT_A_DICTIONARY = f"{string.digits}{string.ascii_lowercase} "


def _text(label: Any) -> str:
    if not (isinstance(label, str) or is_integer(label)):
        raise BadExample(f"its label, {repr(label)[:60]}, is not a text")
    return str(label)


def _region(given: Any) -> Region:
    given = given if isinstance(given, dict) else {"points": given}
    points = as_numbers(given.get("points", given.get("polygon")), "a region's `points`")
    if points.size % 2 or points.size < 6:
        raise BadExample("a region needs three or more points, each with an x and a y")
    text = _text(given.get("transcription", given.get("text", "")))
    page = int(as_numbers(given.get("page", 0), "a region's `page`").sum())
    return Region(points.reshape(-1, 2), text, text in _ILLEGIBLE, page)


def _regions(label: Any) -> list[Region]:
    if not isinstance(label := as_value(label), list):
        raise BadExample("its label is not a list of regions with `points`, as PaddleOCR's is")
    return list(map(_region, label))


class Lines(Scorer):
    tasks, needs, main = ("text-lines",), ("rapidfuzz",), "acc"
    label_names = (["text"], ["transcription"], *USUAL_LABELS)

    def begin(self) -> None:
        self._tally = LineScores(self.worst)

    def truth(self, label: Any) -> Any:
        knows_no_case = getattr(self.model.task, "characters", None) == _WITHOUT_A_DICTIONARY
        return _text(label).lower() if knows_no_case else _text(label)

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        self.count(
            self._tally.add([each["text"] for each in answers], truths, self.shown(examples))
        )

    def findings(self) -> Findings:
        return self._tally.findings()


class Regions(Scorer):
    tasks, needs, main = ("text-regions",), ("shapely",), "hmean"
    label_names = (["regions"], ["polygons"], *USUAL_LABELS)

    def begin(self) -> None:
        self._tally = RegionScores(self.worst)

    def truth(self, label: Any) -> Any:
        return _regions(label)

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        for example, true, record in zip(examples, truths, answers, strict=True):
            found = list(map(Region, record["polygons"]))
            right, *sides = self._tally.add(true, found, partial(self.canvas, example))
            self.count([2 * right, sum(sides)])

    def findings(self) -> Findings:
        return self._tally.findings()


class Pages(Scorer):
    """Its labels are regions with their texts, or else each document's whole text."""

    tasks, needs = ("pages",), ("rapidfuzz", "shapely")
    label_names = (["lines"], ["regions"], ["text"], *USUAL_LABELS)

    def begin(self) -> None:
        self._regions, self._texts = RegionScores(self.worst, reads=True), LineScores(self.worst)
        self._has_regions: bool | None = None

    def truth(self, label: Any) -> Any:
        is_text = is_integer(label) or (
            isinstance(label, str) and not "".join(label[:40].split()).startswith(("[{", "[]"))
        )
        if self._has_regions is is_text:
            raise BadExample("its label is not of the kind of those before: regions, or a text")
        self._has_regions = not is_text
        return _text(label) if is_text else _regions(label)

    def pixels_of(self, given: Any) -> np.ndarray:
        return next(documents.document(given, self.model.config).pages())

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        if isinstance(truths[0], str):
            self.main = "norm_edit_dis"
            rows = self._texts.add([each["text"] for each in answers], truths, self.shown(examples))
            self.count(rows[:, 1:])
            return
        self.main = "hmean"
        for example, true, record in zip(examples, truths, answers, strict=True):
            found = [Region(x["polygon"], x["text"], False, x["page"]) for x in record["lines"]]
            right, *sides = self._regions.add(true, found, partial(self.canvas, example))
            self.count([2 * right, sum(sides)])

    def findings(self) -> Findings:
        return (self._regions if self.main == "hmean" else self._texts).findings()
