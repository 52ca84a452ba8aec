"""Chooses what to log from a loop that passes on its metrics whenever it likes."""

import math
from collections.abc import KeysView
from typing import Any


class Thinning:
    def __init__(self, every: int | None) -> None:
        self._every = every
        self._furthest = self._latest = -math.inf
        self._keys: KeysView[str] | None = None  # of the call that went furthest
        self._first_step: int | None = None
        self._last_seen: dict[str, int] = {}

    def begins_step(self, step: int, metrics: dict[str, Any]) -> bool:
        """Whether a call is the first for a new step of the loop.

        One that goes back is, only if it repeats the loop's keys. With other keys it counts
        something else, such as epochs.
        """
        if step > self._furthest:
            self._furthest, self._keys = step, dict.fromkeys(metrics).keys()
        elif step == self._latest or metrics.keys() != self._keys:
            return False
        self._latest = step
        return True

    def due(self, step: int, metrics: dict[str, Any]) -> dict[str, Any]:
        """Thin what comes at every step. What comes now and then might never hit a multiple."""
        if not self._every or step != self._latest:
            return metrics
        if self._first_step is None:
            self._first_step = step
        seen, never = self._last_seen, step if step == self._first_step else -math.inf
        due = metrics
        if step % self._every:
            due = {k: v for k, v in metrics.items() if step - seen.get(k, never) > 1}
        seen.update(dict.fromkeys(metrics, step))
        return due
