"""A training's own step and epoch, how they map to the run's, and which steps are logged."""

import math
from collections.abc import Mapping
from typing import Any

from ..runs.position import Position
from ..runs.tags import Axis

_MAX_STEPS = 2**63  # a store refuses a later step, so the steps after it must not follow it
_STEPS_IN_A_BLOCK = 256


class Counter:
    """Goes on from where the run stood when the training began. Other trainings never move it."""

    def __init__(self, position: Position, axis: Axis) -> None:
        self._position = position
        self.axis = axis  # what evaluations are counted in
        self.first_epoch = position.epochs
        self.epoch: int | None = None  # the one in progress, or the last
        self.step: int | None = None  # the latest
        self.steps_done = position.steps  # those before this training included
        self._offset = self._steps_before = position.steps
        self.interval: int | None = None  # at which the front end reports
        self._counts_from = 0
        self._last_step: int | None = None

    def number_steps(self, counts_from: int, resumed_at: int, total: int | None) -> None:
        if resumed_at:  # its numbers already follow the run's
            self._offset, self._steps_before, self.steps_done = 0, resumed_at, resumed_at
        self._counts_from = counts_from
        self._last_step = None if total is None else self._offset + total

    def place(self, number: int | None = None) -> int:
        """Where on the run's axis the front end's `number` lies, or else the training stands."""
        if number is not None:
            return number + (self.first_epoch if self.axis == "epoch" else self._offset)
        if self.axis == "epoch":
            return self.first_epoch - 1 if self.epoch is None else self.epoch
        return max(self.next_step - 1, 0)

    def advance(self, number: int | None) -> int:
        """Go to the step that the front end calls `number`, or else to the next. Returns it."""
        step = self.steps_done + self._counts_from if number is None else self._offset + number
        self.step, done = step, step + 1 - self._counts_from
        if self.steps_done < done <= _MAX_STEPS:
            self.steps_done = done
            if done > self._position.steps:
                self._position.steps = done
        return step

    @property
    def next_step(self) -> int:
        return self.steps_done + self._counts_from

    @property
    def next_free_step(self) -> int:
        """The step after this training's own, and after those of the run's ended trainings."""
        return max(self.steps_done, self._position.ended_steps)

    @property
    def latest_run_step(self) -> int:
        """The latest step of any of the run's trainings."""
        return max(self._position.steps - 1, 0)

    @property
    def progress(self) -> tuple[int, int | None]:
        """How many steps this training has done, and how many it plans."""
        planned = None if self._last_step is None else self._last_step - self._steps_before
        return self.steps_done - self._steps_before, planned

    def count_epoch(self) -> bool:
        """Count the epoch in progress as done. Returns whether that is news to the run."""
        if self.epoch is None or self.epoch < self._position.epochs:
            return False
        self._position.epochs = self.epoch + 1
        return True

    def end(self, has_succeeded: bool) -> None:
        if has_succeeded:
            self.count_epoch()
        if self.step is not None:
            self._position.ended_steps = max(self._position.ended_steps, self.steps_done)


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
