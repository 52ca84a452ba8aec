"""A training's own step and epoch, and how the front end's numbers map to the run's."""

from ..runs.position import Position

_MAX_STEPS = 2**63  # a store refuses a later step, so the steps after it must not follow it


class Counter:
    """Goes on from where the run stood when the training began. Other trainings never move it."""

    def __init__(self, position: Position) -> None:
        self._position = position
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

    def run_step(self, number: int) -> int:
        return self._offset + number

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
    def furthest_step(self) -> int:
        return self.steps_done - 1 + self._counts_from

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
