"""The time of a run's operations."""

import time


class Clock:
    """Follows the system's clock. If that jumps back, this one runs on from where it was."""

    def __init__(self) -> None:
        self._offset = time.time_ns() - time.monotonic_ns()

    def now_ns(self) -> int:
        wall, steady = time.time_ns(), time.monotonic_ns()
        self._offset = max(self._offset, wall - steady)
        return steady + self._offset

    def now(self) -> int:
        """In milliseconds, as MLflow counts."""
        return self.now_ns() // 1_000_000

    def at(self, steady: int) -> int:
        """The time in milliseconds of a `time.monotonic_ns()`, which is cheaper to take."""
        return (steady + self._offset) // 1_000_000
