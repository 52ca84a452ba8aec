"""The report of a regressor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .findings import Findings, NoReport, Residuals, ratio
from .samples import Inputs, WorstRows

_CELLS = 256  # along each side of the grid


class _Grid:
    """Counts points in the plane. Its cells double in size whenever the points outgrow it."""

    def __init__(self) -> None:
        self._counts = np.zeros((_CELLS, _CELLS), "int64")  # a cell's number wraps around in it
        self._low, self._high = np.full(2, math.inf), np.full(2, -math.inf)
        self._sizes = np.full(2, 2.0**-100)

    def add(self, points: np.ndarray) -> None:
        low, high = np.fmin(self._low, points.min(axis=0)), np.fmax(self._high, points.max(axis=0))
        # The second term keeps a cell's number exact where all points are alike.
        needed = np.fmax((high - low) / (_CELLS - 2), np.fmax(-low, high) * 2.0**-30)
        if (needed > self._sizes).any():
            earlier, their_counts = self.cells()
            self._sizes = 2 ** np.ceil(np.log2(np.fmax(needed, self._sizes)))
            self._counts[:] = 0
            self._count(earlier, their_counts)
        self._low, self._high = low, high
        self._count(points, 1)

    def _count(self, points: np.ndarray, counts: np.ndarray | int) -> None:
        places = (points // self._sizes).astype("int64") % _CELLS
        np.add.at(self._counts, (places[:, 0], places[:, 1]), counts)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the count of each cell that has points."""
        places = np.argwhere(self._counts)
        first = self._low // self._sizes if len(places) else 0
        centres = (first + (places - first) % _CELLS + 0.5) * self._sizes
        return centres, self._counts[tuple(places.T)]


def _values(row: np.ndarray) -> float | str:
    return float(row[0]) if len(row) == 1 else ", ".join(f"{value:.4g}" for value in row[:64])


class RegressionScores:
    def __init__(self, targets: int, worst: WorstRows) -> None:
        self._rows, self._largest, self._worst, self._grid = 0, 0.0, worst, _Grid()
        self._sums = np.zeros((4, targets))
        self._origin: np.ndarray | None = None  # labels far from zero would lose their variance

    def add(self, predictions: np.ndarray, labels: np.ndarray, inputs: Inputs) -> None:
        is_like_the_first = predictions.shape[1] == self._sums.shape[1]
        if not (
            is_like_the_first and labels.size == predictions.size and np.isfinite(labels).all()
        ):
            raise NoReport
        labels = labels.reshape(predictions.shape).astype("float64")
        self._origin = labels[0].copy() if self._origin is None else self._origin
        residuals, shifted = labels - predictions, labels - self._origin
        self._rows += len(labels)
        self._largest = max(self._largest, float(np.abs(residuals).max()))
        self._sums += np.sum([np.abs(residuals), residuals**2, shifted, shifted**2], axis=1)
        self._grid.add(np.stack([predictions.ravel(), residuals.ravel()], axis=1))
        if self._worst.limit:
            errors = np.abs(residuals).mean(axis=1)
            self._worst.offer(
                errors,
                inputs,
                lambda i: {
                    "label": _values(labels[i]),
                    "prediction": _values(predictions[i]),
                    "error": float(errors[i]),
                },
            )

    @property
    def variances(self) -> np.ndarray:
        """Of each target's labels."""
        mean, mean_square = self._sums[2:] / self._rows
        return mean_square - mean**2

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        absolute, squared = self._sums[:2] / self._rows
        # A constant target scores 1 if it is met and else 0, as in scikit-learn.
        r2 = np.where(squared > 0, 1 - ratio(squared, self.variances, otherwise=1.0), 1)
        scores = {"mae": absolute, "mse": squared, "rmse": np.sqrt(squared), "r2": r2}
        metrics = {name: float(values.mean()) for name, values in scores.items()}
        found = Findings(metrics | {"max_error": self._largest})
        centres, counts = self._grid.cells()
        figures = f"MAE {metrics['mae']:.4g}, RMSE {metrics['rmse']:.4g}, R² {metrics['r2']:.3f}"
        note = f"{self._rows:,} samples, {figures}"
        found.charts["residuals.png"] = Residuals(centres[:, 0], centres[:, 1], counts, note)
        if len(r2) > 1:
            columns = {name: values.tolist() for name, values in scores.items()}
            found.tables["per_target.csv"] = {"target": range(len(r2)), **columns}
        self._worst.describe(found)
        return found
