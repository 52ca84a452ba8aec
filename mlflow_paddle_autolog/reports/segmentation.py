"""The report of a network that gives each pixel a class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .confusion import Confusion, class_scores
from .findings import Findings, NoReport, names_of, ratio, weakest
from .samples import Inputs, Picture, WorstRows


def _coloured(mask: np.ndarray) -> Picture:
    """Class 0 is black, what is not labelled white, and neighbouring classes differ clearly."""
    colours = (mask[..., None] * np.array([219, 87, 53]) % 256).astype("uint8")
    return Picture(np.where(mask[..., None] < 0, np.uint8(255), colours))


def _of_totals(hits: np.ndarray, predicted: Any, support: Any, classes: Any) -> Findings:
    """From each class's pixels. A class that never came up has no IoU."""
    if not support.any():
        raise NoReport
    names, iou = names_of(classes, len(hits)), ratio(hits, predicted + support - hits, np.nan)
    found = Findings({"miou": (mean := float(np.nanmean(iou)))})
    scores = class_scores(hits, predicted, support)
    found.tables["per_class.csv"] = {"class": names, "iou": iou.tolist(), **scores}
    found.charts["iou.png"] = weakest("IoU of each class", names, iou, f"mean {mean:.3f}")
    return found


class WorstMasks:
    def __init__(self, worst: WorstRows) -> None:
        self._worst = worst

    def add(self, masks: np.ndarray, labels: np.ndarray, counts: Any, inputs: Inputs) -> None:
        """`counts` says which pixels have a label."""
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

    def add_samples(self, found: Findings) -> None:
        self._worst.describe(found, caption=lambda row: f"{row['wrong pixels']:.0%} wrong")


class PixelTotals:
    """For a caller that counts each class's right, predicted and labelled pixels itself."""

    is_unclear = False

    def __init__(self, worst: WorstRows) -> None:
        self.totals, self.worst = np.zeros((3, 1)), WorstMasks(worst)

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        hits, predicted, support = self.totals
        self.worst.add_samples(found := _of_totals(hits, predicted, support, classes))
        return found


class SegmentationScores:
    def __init__(self, classes: int, worst: WorstRows, ignored: int | None) -> None:
        self.confusion, self._worst, self._ignored = Confusion(classes), WorstMasks(worst), ignored

    def add(self, masks: np.ndarray, labels: np.ndarray, inputs: Inputs) -> None:
        if labels.size != masks.size:
            raise NoReport
        labels = labels.reshape(masks.shape).astype("int64")
        counts = (labels >= 0) & (labels < len(self.confusion.counts)) & (labels != self._ignored)
        self.confusion.add(labels[counts], masks[counts])
        self._worst.add(masks, labels, counts, inputs)

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        found = _of_totals(*self.confusion.totals(), classes)
        self.confusion.describe(found, names_of(classes, len(self.confusion.counts)), "pixels")
        self._worst.add_samples(found)
        return found
