"""What each picture shows, as plain data that can be sent to the process that draws."""

from dataclasses import dataclass

import numpy as np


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
