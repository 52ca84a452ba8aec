"""Precision-recall and ROC curves, from each class's scores in bins."""

import numpy as np

from .charts import Curve, ScoreCurves
from .findings import Findings, Table, ratio

# The bins are of log-odds, since a trained network's probabilities crowd at 0 and 1. They are
# narrowest around chance, where an untrained one's do, and widen up to 100 from it.
_NARROWNESS = 8
_REACH = float(np.arcsinh(_NARROWNESS * 100))
_MOST_BINS, _BINS_IN_ALL = 8192, 2**21
_MOST_DRAWN = 10


def _corners(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that a picture can tell apart."""
    moved = np.diff(np.round([x * 500, y * 500]), prepend=-1).any(axis=0)
    return x[moved], y[moved]


class BinnedScores:
    def __init__(self, classes: int, chance: float) -> None:
        self._centre = float(np.log(chance / (1 - chance)))
        bins = min(_MOST_BINS, _BINS_IN_ALL // classes)
        self._counts = np.zeros((2, classes, bins), "int32")  # the negatives, then the positives

    def add(self, probabilities: np.ndarray, is_positive: np.ndarray) -> None:
        _, classes, bins = self._counts.shape
        with np.errstate(divide="ignore"):
            logits = np.log(probabilities) - np.log1p(-probabilities)
        # The highest scores come first, as a threshold meets them.
        places = (
            (_REACH - np.arcsinh(_NARROWNESS * (logits - self._centre))) * (bins / 2 / _REACH)
        ).clip(0, bins - 1)
        cells = (is_positive * classes + np.arange(classes)) * bins + places.astype("int64")
        np.add.at(self._counts.reshape(-1), cells.ravel(), np.int32(1))

    def describe(self, findings: Findings, names: list[str], *, is_binary: bool) -> Table:
        """Add the curves and their mean areas. Returns each class's areas."""
        negatives, positives = self._counts
        false, true = negatives.cumsum(axis=1), positives.cumsum(axis=1)
        precision = ratio(true, true + false, otherwise=1.0)
        all_false, all_true = false[:, -1], true[:, -1]
        average_precision = ratio((positives * precision).sum(axis=1), all_true, np.nan)
        pairs_in_order = (negatives * (true - positives / 2)).sum(axis=1)
        area = ratio(pairs_in_order, all_true * all_false.astype(float), np.nan)
        areas = {"average_precision": average_precision, "roc_auc": area}
        drawn, note = np.flatnonzero(np.isfinite(area)), "each class against the rest"
        if len(drawn):
            findings.metrics |= {f"{k}_macro": float(np.nanmean(v)) for k, v in areas.items()}
            if is_binary:
                drawn, note = drawn[1:], "the positive class"
                findings.metrics |= {name: float(values[1]) for name, values in areas.items()}
            elif len(drawn) > _MOST_DRAWN:
                drawn = drawn[np.argsort(average_precision[drawn], kind="stable")[:_MOST_DRAWN]]
                note = f"the {_MOST_DRAWN} weakest of {len(names):,} classes"
            findings.charts["curves.png"] = chart = ScoreCurves([], [], note)
            for index in drawn:
                name, recall = names[index], np.append(0, true[index] / all_true[index])
                points = _corners(recall, np.append(1, precision[index]))
                chart.precision_recall.append(Curve(name, *points, average_precision[index]))
                points = _corners(np.append(0, false[index] / all_false[index]), recall)
                chart.roc.append(Curve(name, *points, area[index]))
        return {name: values.tolist() for name, values in areas.items()}
