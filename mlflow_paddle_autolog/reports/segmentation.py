"""The report of a network that gives each pixel a class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .confusion import Confusion, class_scores
from .findings import MOST_BARS, Bars, Findings, NoReport, names_of, ratio
from .samples import Inputs, Picture, WorstRows


def _coloured(mask: np.ndarray) -> Picture:
    """Class 0 is black, what is not labelled white, and neighbouring classes differ clearly."""
    colours = (mask[..., None] * np.array([219, 87, 53]) % 256).astype("uint8")
    return Picture(np.where(mask[..., None] < 0, np.uint8(255), colours))


def of_class_scores(scores: Mapping[str, Sequence[float]], names: list[str]) -> Findings:
    """From each class's `iou` and further scores. A class that never came up has NaN."""
    iou = np.array(scores["iou"], float)
    ranked = np.argsort(iou, kind="stable")[: np.isfinite(iou).sum()]
    if not len(ranked):
        raise NoReport
    found = Findings({"miou": float(iou[ranked].mean())})
    found.tables["per_class.csv"] = {"class": names, **scores}
    note = f"mean {found.metrics['miou']:.3f}"
    if len(ranked) > MOST_BARS:
        ranked, note = ranked[:MOST_BARS], f"{note}. The {MOST_BARS} weakest of {len(ranked):,}"
    shown = [names[index] for index in ranked]
    found.charts["iou.png"] = Bars("IoU of each class", shown, iou[ranked], note)
    return found


class ClassScores:
    """For a front end that has worked the scores out itself."""

    is_unclear = False

    def __init__(self, **scores: Any) -> None:
        self._scores = {name: np.ravel(values).tolist() for name, values in scores.items()}

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        return of_class_scores(self._scores, names_of(classes, len(self._scores["iou"])))


class SegmentationScores:
    def __init__(self, classes: int, worst: WorstRows, ignored: int | None) -> None:
        self._confusion, self._worst, self._ignored = Confusion(classes), worst, ignored

    def add(self, masks: np.ndarray, labels: np.ndarray, inputs: Inputs) -> None:
        if labels.size != masks.size:
            raise NoReport
        labels = labels.reshape(masks.shape).astype("int64")
        counts = (labels >= 0) & (labels < len(self._confusion.counts)) & (labels != self._ignored)
        self._confusion.add(labels[counts], masks[counts])
        if self._worst.limit:
            wrong = ratio((counts & (labels != masks)).sum(axis=(1, 2)), counts.sum(axis=(1, 2)))
            self._worst.offer(
                wrong,
                inputs,
                lambda i: {
                    "label": _coloured(np.where(counts[i], labels[i], -1)),
                    "prediction": _coloured(masks[i]),
                    "wrong pixels": float(wrong[i]),
                },
            )

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        hits, predicted, support = self._confusion.totals()
        names, iou = names_of(classes, len(hits)), ratio(hits, predicted + support - hits, np.nan)
        scores = {"iou": iou.tolist(), **class_scores(hits, predicted, support)}
        found = of_class_scores(scores, names)
        self._confusion.describe(found, names, "pixels")
        self._worst.describe(found, caption=lambda row: f"{row['wrong pixels']:.0%} wrong")
        return found
