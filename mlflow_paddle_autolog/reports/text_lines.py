"""The report of a text recogniser, with PaddleOCR's scores. Spaces do not count."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .findings import Findings, NoReport
from .samples import Inputs, WorstRows


def likeness(found: str, true: str) -> float:
    """One less the edit distance, as a share of the longer text."""
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.normalized_similarity(*("".join(each.split()) for each in (found, true)))


class LineScores:
    def __init__(self, worst: WorstRows) -> None:
        self._worst, self._sums = worst, np.zeros(3)

    def add(self, found: Sequence[str], true: Sequence[str], inputs: Inputs) -> np.ndarray:
        """Returns for each row whether it is right, its likeness, and 1."""
        alike = np.array([likeness(*pair) for pair in zip(found, true, strict=True)])
        self._sums += (rows := np.column_stack([alike == 1, alike, np.ones_like(alike)])).sum(0)
        self._worst.offer(1 - alike, inputs, lambda i: {"label": true[i], "prediction": found[i]})
        return rows

    def add_samples(self, findings: Findings) -> None:
        self._worst.describe(findings, is_large=True)

    def findings(self, classes: Sequence[Any] | None = None) -> Findings:
        right, alike, rows = self._sums.tolist()
        if not rows:
            raise NoReport
        self.add_samples(found := Findings({"acc": right / rows, "norm_edit_dis": alike / rows}))
        return found
