"""What a report says in the end. Its charts are plain data, for the process that draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..split_tensors import require_whole

Table = dict[str, Sequence[Any]]  # by column
MOST_BARS = 30


@dataclass
class Curve:
    name: str
    x: np.ndarray
    y: np.ndarray
    score: float | None = None


@dataclass
class ConfusionMatrix:
    counts: np.ndarray  # a row for each true class
    names: list[str]
    note: str


@dataclass
class ScoreCurves:
    precision_recall: list[Curve]
    roc: list[Curve]
    note: str


@dataclass
class Residuals:
    """The cells of a grid that hold any residuals."""

    predictions: np.ndarray
    residuals: np.ndarray
    counts: np.ndarray
    note: str


@dataclass
class Bars:
    title: str
    names: list[str]
    values: np.ndarray
    note: str


@dataclass
class Divergence:
    losses: list[Curve]
    axis: str
    at: int


@dataclass
class Sheet:
    pictures: list[np.ndarray]
    captions: list[str]


Chart = ConfusionMatrix | ScoreCurves | Residuals | Bars | Divergence | Sheet


class NoReport(Exception):
    """The outputs and labels are not those of a task that has a report."""


@dataclass
class Findings:
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)  # by file name
    charts: dict[str, Chart] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)  # the worst first


def as_array(tensor: Any) -> np.ndarray:
    require_whole(tensor)
    if "bf" in str(tensor.dtype).lower():  # NumPy would read bfloat16 as an integer
        tensor = tensor.astype("float32")
    return np.asarray(tensor)


def names_of(classes: Sequence[Any] | None, count: int) -> list[str]:
    """Numbers stand in for names that do not fit the network's output."""
    return list(map(str, classes if classes and len(classes) == count else range(count)))


def ratio(part: np.ndarray, whole: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(part), otherwise), where=whole > 0)
