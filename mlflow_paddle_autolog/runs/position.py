"""How far a run has come, over all its trainings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..journal import stamps
from .tags import POSITION

_COUNTERS = ("trainings", "epochs", "steps", "evaluations")


@dataclass
class Position:
    trainings: int = 0
    epochs: int = 0
    steps: int = 0
    evaluations: int = 0  # `evaluate` calls after training
    # The best checkpoint's by its monitor, and the best evaluation's by its rule.
    best_scores: dict[str, float] = field(default_factory=dict)
    stamp: int = 0  # the newest that a position or a checkpoint got
    ended_steps: int = 0  # as `steps`, without the trainings that are still going on

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "Position":
        try:
            saved = json.loads(tags[POSITION])
            counters = {name: int(saved[name]) for name in _COUNTERS}
            return cls(**counters, best_scores=dict(saved["best_scores"]), stamp=stamps.read(tags))
        except (KeyError, ValueError, TypeError):
            return cls(stamp=stamps.read(tags))

    def next_stamp(self, time: int) -> int:
        """A stamp that is newer than any before it, even where this machine's clock is behind."""
        self.stamp = max(self.stamp + 1, time)
        return self.stamp

    def to_tags(self, time: int) -> dict[str, str]:
        saved = {name: getattr(self, name) for name in (*_COUNTERS, "best_scores")}
        return {stamps.WRITTEN: str(self.next_stamp(time)), POSITION: json.dumps(saved)}

    def advance_to(self, other: "Position") -> None:
        """Take in what another process has done."""
        if other.steps > self.steps:
            self.ended_steps = other.steps
        for name in (*_COUNTERS, "stamp"):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        self.best_scores |= other.best_scores | self.best_scores  # in place: judges share it
