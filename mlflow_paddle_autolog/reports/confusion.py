"""Counts which class was taken for which, of rows or of pixels."""

import numpy as np

from .findings import ConfusionMatrix, Findings, NoReport, Table, ratio

MOST_CLASSES = 4096
_MOST_DRAWN, _MOST_LISTED = 24, 1000


def class_scores(hits: np.ndarray, predicted: np.ndarray, support: np.ndarray) -> Table:
    return {
        "precision": ratio(hits, predicted).tolist(),
        "recall": ratio(hits, support).tolist(),
        "f1": ratio(2 * hits, predicted + support).tolist(),
        "support": support.tolist(),
    }


def macro_averages(scores: Table, among: np.ndarray) -> dict[str, float]:
    names = "f1", "precision", "recall"
    return {f"{name}_macro": float(np.array(scores[name])[among].mean()) for name in names}


class Confusion:
    def __init__(self, classes: int) -> None:
        if classes > MOST_CLASSES:
            raise NoReport
        self.counts = np.zeros((classes, classes), "int64")  # only its used pages take memory

    def add(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        cells, flat = labels * len(self.counts) + predictions, self.counts.reshape(-1)
        if len(cells) > flat.size:
            flat += np.bincount(cells, minlength=flat.size)
        else:
            np.add.at(flat, cells, 1)

    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the right predictions, all predictions, and the labels."""
        return self.counts.diagonal(), self.counts.sum(axis=0), self.counts.sum(axis=1)

    def describe(self, findings: Findings, names: list[str], unit: str) -> None:
        """Add the accuracy, the matrix, and the list of the most frequent mistakes."""
        hits, predicted, support = self.totals()
        findings.metrics["accuracy"] = accuracy = float(hits.sum() / support.sum())
        note = f"{support.sum():,} {unit}, accuracy {accuracy:.3f}"
        counts, shown = self.counts, names
        if len(names) > _MOST_DRAWN + 1:
            chosen = self._most_confused(predicted + support - 2 * hits)
            counts = np.pad(self.counts[np.ix_(chosen, chosen)], (0, 1))
            counts[:-1, -1] = support[chosen] - counts[:-1].sum(axis=1)
            counts[-1, :-1] = predicted[chosen] - counts[:, :-1].sum(axis=0)
            counts[-1, -1] = support.sum() - counts.sum()
            shown = [*(names[index] for index in chosen), f"({len(names) - len(chosen):,} others)"]
            note += f". The {len(chosen)} most confused of {len(names):,} classes"
        findings.charts["confusion_matrix.png"] = ConfusionMatrix(counts, shown, note)
        labels, predictions = self._mistakes()
        findings.tables["confusions.csv"] = {
            "label": [names[index] for index in labels],
            "prediction": [names[index] for index in predictions],
            "count": self.counts[labels, predictions].tolist(),
        }

    def _mistakes(self) -> tuple[np.ndarray, np.ndarray]:
        """The label and the prediction of the most frequent ones, in that order."""
        labels, predictions = np.nonzero(self.counts)
        labels, predictions = labels[labels != predictions], predictions[labels != predictions]
        order = np.argsort(-self.counts[labels, predictions], kind="stable")[:_MOST_LISTED]
        return labels[order], predictions[order]

    def _most_confused(self, mistakes: np.ndarray) -> list[int]:
        """Pair by pair, so that a class stands next to the one that it is taken for."""
        ranked = [*np.ravel(self._mistakes(), "F"), *np.argsort(-mistakes, kind="stable")]
        return list(dict.fromkeys(map(int, ranked)))[:_MOST_DRAWN]
