"""The report of a classifier, with one label for each row or with several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .confusion import MOST_CLASSES, Confusion, class_scores, macro_averages
from .findings import Curve, Findings, NoReport, ScoreCurves, Table, names_of, ratio
from .samples import Inputs, Row, WorstRows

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


def _softmax(scores: np.ndarray) -> np.ndarray:
    """Leaves alone what has been through one."""
    if scores.min() >= 0 and (np.abs(scores.sum(axis=1) - 1) < 1e-3).all():
        return scores.clip(max=1)
    raised = np.exp(scores - scores.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


def yes_or_no(labels: np.ndarray) -> np.ndarray:
    """They may be smoothed. Anything between, as an autoencoder's targets are, is no label."""
    if not (np.abs(np.abs(labels - 0.5) - 0.4) <= 0.101).all():
        raise NoReport
    return labels > 0.5


class OneLabel:
    def __init__(self, classes: int, worst: WorstRows, ignored: int | None) -> None:
        self._confusion, self._scores = Confusion(classes), BinnedScores(classes, 1 / classes)
        self._classes, self._worst, self._ignored = classes, worst, ignored

    def add(
        self, scores: np.ndarray, labels: np.ndarray, inputs: Inputs, chosen: Any = None
    ) -> None:
        """`labels` are indices, or else one-hot or soft. By default the best score is `chosen`."""
        if labels.shape == scores.shape:
            if (np.abs(labels.sum(axis=1) - 1) > 0.01).any():
                raise NoReport
            labels = labels.argmax(axis=1)
        if scores.shape != (labels.size, self._classes) or (labels % 1).any():
            raise NoReport
        labels, probabilities = labels.ravel().astype("int64"), _softmax(scores)
        counts = (labels >= 0) & (labels < self._classes) & (labels != self._ignored)
        predictions = scores.argmax(axis=1) if chosen is None else chosen
        is_label = labels[:, None] == np.arange(self._classes)
        self._confusion.add(labels[counts], predictions[counts])
        self._scores.add(probabilities[counts], is_label[counts])
        if self._worst.limit:
            of_label = (probabilities * is_label).sum(axis=1)
            self._worst.offer(
                np.where(counts, (labels != predictions) - of_label.astype(float), -np.inf),
                inputs,
                lambda i: {
                    "label": labels[i],
                    "prediction": predictions[i],
                    "probability of label": float(of_label[i]),
                    "probability of prediction": float(probabilities[i, predictions[i]]),
                },
            )

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        hits, predicted, support = self._confusion.totals()
        if not support.any():
            raise NoReport
        names, scores = names_of(classes, self._classes), class_scores(hits, predicted, support)
        found = Findings(macro_averages(scores, among=predicted + support > 0))
        found.metrics["f1_weighted"] = float(np.average(scores["f1"], weights=support))
        if len(names) == 2:
            found.metrics |= {name: scores[name][1] for name in ("f1", "precision", "recall")}
        self._confusion.describe(found, names, "samples")
        areas = self._scores.describe(found, names, is_binary=len(names) == 2)
        found.tables["per_class.csv"] = {"class": names, **scores, **areas}
        self._worst.describe(
            found, lambda row: {key: names[row[key]] for key in ("label", "prediction")}
        )
        return found


class SeveralLabels:
    def __init__(self, classes: int, worst: WorstRows, threshold: float = 0.5) -> None:
        if classes > MOST_CLASSES:
            raise NoReport
        self._totals = np.zeros((3, classes), "int64")  # right predictions, predictions, labels
        self._scores, self._worst, self._threshold = BinnedScores(classes, 0.5), worst, threshold

    def add(self, probabilities: np.ndarray, labels: np.ndarray, inputs: Inputs) -> None:
        if not labels.shape == probabilities.shape == (len(labels), self._totals.shape[1]):
            raise NoReport
        has, gets = yes_or_no(labels), probabilities > self._threshold
        self._totals += np.sum([has & gets, gets, has], axis=1)
        self._scores.add(probabilities, has)
        if self._worst.limit:
            self._worst.offer(
                np.abs(has - probabilities).sum(axis=1),
                inputs,
                lambda i: {"label": np.flatnonzero(has[i]), "prediction": np.flatnonzero(gets[i])},
            )

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        names, scores = names_of(classes, self._totals.shape[1]), class_scores(*self._totals)
        found = Findings(macro_averages(scores, among=np.full(len(names), True)))
        [found.metrics["f1_micro"]] = class_scores(*self._totals.sum(axis=1, keepdims=True))["f1"]
        areas = self._scores.describe(found, names, is_binary=False)
        found.tables["per_class.csv"] = {"class": names, **scores, **areas}

        def name(row: Row) -> Row:
            return {key: ", ".join(names[i] for i in row[key]) for key in ("label", "prediction")}

        self._worst.describe(found, name)
        return found
