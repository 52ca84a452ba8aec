"""Follows a loop that passes on its metrics whenever it likes, and chooses what to log of them."""

import math
from collections.abc import Mapping
from typing import Any

_STEPS_IN_A_BLOCK = 256


class Thinning:
    """A call that returns to an earlier step, such as `step=epoch`, is not one of the loop's.

    If the next call goes on from there with the same keys, the loop itself has started again.
    """

    def __init__(self, every: int | None) -> None:
        self._every = every
        self._visited: dict[int, int] = {}  # a bit for each step, by block
        self._step: float = math.inf
        self._keys: tuple[str, ...] = ()  # of the first call at that step
        self._has_gone_back = False
        self._first_step: int | None = None
        self._last_seen: dict[str, int] = {}

    def visit(self, step: int, metrics: Mapping[str, Any]) -> tuple[bool, bool]:
        """Returns whether this is the first call at its step, and whether the loop moved on."""
        if step == self._step:
            return False, False
        block, bit = step // _STEPS_IN_A_BLOCK, 1 << step % _STEPS_IN_A_BLOCK
        is_first = not self._visited.get(block, 0) & bit
        moves_on = is_first or (step > self._step and not metrics.keys().isdisjoint(self._keys))
        if moves_on and not is_first and self._has_gone_back:
            self._visited, is_first = {}, True
        self._visited[block] = self._visited.get(block, 0) | bit
        self._step, self._keys, self._has_gone_back = step, tuple(metrics), not moves_on
        return is_first, moves_on

    def due(self, step: int, metrics: dict[str, Any]) -> dict[str, Any]:
        """Thin what comes at every step. What comes now and then might never hit a multiple."""
        if not self._every:
            return metrics
        if self._first_step is None:
            self._first_step = step
        seen, never = self._last_seen, step if step == self._first_step else -math.inf
        due = metrics
        if step % self._every and not self._has_gone_back:
            due = {k: v for k, v in metrics.items() if step - seen.get(k, never) > 1}
        if not self._has_gone_back:
            seen.update(dict.fromkeys(metrics, step))
        return due
