"""What a report says in the end. Its charts are plain data, for the process that draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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


class Note(NamedTuple):
    """A text that is written into a picture."""

    x: float
    y: float
    text: str
    colour: str


@dataclass
class Sheet:
    pictures: list[np.ndarray]
    captions: list[str]
    notes: list[Sequence[Note]] = field(default_factory=list)  # for each picture
    is_large: bool = False
    legend: str = ""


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


def weakest(title: str, names: Sequence[str], values: Any, note: str) -> Bars:
    """The lowest values that are known, the lowest first."""
    values = np.array(values, float)
    ranked = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
    if len(ranked) > MOST_BARS:
        ranked, note = ranked[:MOST_BARS], f"{note}. The {MOST_BARS} weakest of {len(ranked):,}"
    return Bars(title, [names[at] for at in ranked], values[ranked], note)


def names_of(classes: Sequence[Any] | None, count: int) -> list[str]:
    """Numbers stand in for names that do not fit the network's output."""
    return list(map(str, classes if classes and len(classes) == count else range(count)))


def ratio(part: np.ndarray, whole: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(part), otherwise), where=whole > 0)
