"""The time of a run's operations."""

import time


class Clock:
    """Follows the system's clock. If that jumps back, this one runs on from where it was."""

    def __init__(self) -> None:
        self._offset = time.time_ns() - time.monotonic_ns()

    def now_ns(self) -> int:
        wall, steady = time.time_ns(), time.monotonic_ns()
        if wall - steady > self._offset:
            self._offset = wall - steady
        return steady + self._offset

    def now(self) -> int:
        """In milliseconds, as MLflow counts."""
        return self.now_ns() // 1_000_000
