"""Judges which score is the best so far. Nothing else does."""

import math
from dataclasses import dataclass

from ..runs import keys
from ..runs.scalars import to_number
from .events import Metrics


@dataclass
class Best:
    monitor: str  # a metric's key
    mode: str  # "min" or "max"
    score: float = math.nan
    at: int | None = None  # the epoch if the training has epochs, else the step

    def __post_init__(self) -> None:
        self.monitor = keys.clean(self.monitor)

    def score_in(self, metrics: Metrics) -> float | None:
        return to_number(metrics.get(self.monitor))

    def is_beaten_by(self, score: float | None) -> bool:
        """NaN and infinity are never best, and a tie leaves the earlier one."""
        if score is None or not math.isfinite(score):
            return False
        is_better = score < self.score if self.mode == "min" else score > self.score
        return is_better or math.isnan(self.score)

    def offer(self, score: float | None, at: int) -> bool:
        """Take the score if it is better. Returns whether it was."""
        if score is None or not self.is_beaten_by(score):
            return False
        self.score, self.at = score, at
        return True
