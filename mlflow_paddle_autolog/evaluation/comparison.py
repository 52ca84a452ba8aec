"""Compares a model with its baseline, and tells whether the difference is more than chance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..reports.findings import Table
from .scoring import Scored

_LEVEL = 0.05
_ROUNDS, _DRAWS = 10, 1000
_MOST_CLASSES = 20
_ERRORS = ("mae", "mse", "rmse", "max_error")  # of which less is better
_ROUNDING = 1e-9


def _p_value(ours: Scored, theirs: Scored) -> float:
    """A paired permutation test: how often swapping the models' answers gives as large a gap."""
    one, other, score = ours.scorer.blocks(), theirs.scorer.blocks(), ours.scorer.score_of
    width = max(one.shape[1], other.shape[1])  # one model may have more classes
    one, other = (np.pad(each, [(0, 0), (0, width - each.shape[1])]) for each in (one, other))

    def gaps(swaps: np.ndarray) -> np.ndarray:
        moved = swaps @ (other - one)
        return np.abs(score(one.sum(axis=0) + moved) - score(other.sum(axis=0) - moved))

    least, random = gaps(np.zeros((1, len(one)))) * (1 - _ROUNDING), np.random.default_rng(0)
    draws = (gaps(random.integers(0, 2, (_DRAWS, len(one)))) for _ in range(_ROUNDS))
    return (1 + sum(int((each >= least).sum()) for each in draws)) / (1 + _ROUNDS * _DRAWS)


def _by_class(scored: Scored) -> dict[str, float]:
    table, column = scored.findings.tables.get("per_class.csv", {}), scored.scorer.class_score
    column = f"mask_{column}" if scored.main.startswith("mask_") else column
    pairs = zip(table.get("class", ()), table.get(column, ()), strict=True)
    return {f"{column} of {name}": value for name, value in pairs}


def _verdict(gain: float) -> str:
    return "better" if gain > 0 else "worse" if gain < 0 else "the same"


@dataclass
class Comparison:
    table: Table
    metrics: dict[str, float]
    sentence: str


def compare(ours: Scored, theirs: Scored) -> Comparison:
    def row(name: str, one: float, other: float) -> list[Any]:
        difference = one - other if abs(one - other) > _ROUNDING * abs(other) else 0.0
        return [
            name,
            one,
            other,
            difference,
            _verdict(-difference if name in _ERRORS else difference),
        ]

    own, others = ours.findings.metrics, theirs.findings.metrics
    names = sorted((k for k in own if k in others), key=lambda name: name != ours.main)
    rows = [
        row(name, own[name], others[name])
        for name in names
        if np.isfinite(own[name] + others[name])
    ]
    gain, p_value = rows[0][3], _p_value(ours, theirs)
    if gain:
        odds = "by more than chance" if p_value < _LEVEL else "but that may be chance"
        rows[0][4] += f", {odds} (p = {p_value:.2g})"
    sentence = (
        f"On {ours.rows:,} rows, {ours.main} is {ours.score:.4g} against the baseline's "
        f"{theirs.score:.4g}: {rows[0][4]}."
    )
    before = _by_class(theirs)
    classes = [
        row(name, value, before[name]) for name, value in _by_class(ours).items() if name in before
    ]
    worse = sorted((each for each in classes if each[3] < 0), key=lambda each: each[3])
    if classes:
        sentence += f" {len(worse):,} of {len(classes):,} classes got worse."
    columns = zip(*rows, *worse[:_MOST_CLASSES], strict=True)
    table: Table = dict(
        zip(("score", "model", "baseline", "difference", "verdict"), columns, strict=True)
    )
    return Comparison(table, {"improvement": gain, "p_value": p_value}, sentence)
