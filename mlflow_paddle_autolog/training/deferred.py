"""Holds a training step's raw values for a moment, and logs many of them together.

Between two steps the caches are cold, and the same work takes ten times as long as in a batch.
Reading a tensor there would also make the loop wait for the device.
"""

import threading
from collections import deque
from collections.abc import Callable
from time import sleep
from typing import Generic, TypeVar

from ..signals.interruptions import held_if_possible

T = TypeVar("T")

# Short enough that a killed process loses less than a second of points.
SECONDS_HELD = 0.5
# A loop that does nothing but log would outrun the timer's thread, and fill the memory.
MOST_HELD = 2000


class Deferred(Generic[T]):
    """Soon, on some thread, calls `log` for each item and then `write`. Neither may raise."""

    def __init__(self, log: Callable[[T], None], write: Callable[[], None]) -> None:
        self._log, self._write = log, write
        self._held: deque[T] = deque()
        self._lock = threading.RLock()
        self._has_timer = False

    def add(self, item: T) -> None:
        self._held.append(item)
        if len(self._held) >= MOST_HELD:
            self.flush()
        elif not self._has_timer:
            self._has_timer = True
            threading.Thread(
                target=self._keep_time, name="mlflow-paddle-steps", daemon=True
            ).start()

    def _keep_time(self) -> None:
        """Lasts while points keep coming: starting a thread makes the training one wait."""
        while True:
            sleep(SECONDS_HELD)
            if not self._held:
                self._has_timer = False
                if not self._held:  # or an `add` has counted on us meanwhile
                    return
                self._has_timer = True
            with self._lock:
                self._log_held()

    def flush(self) -> None:
        with held_if_possible(self._lock):
            self._log_held()

    def _log_held(self) -> None:
        for _ in range(len(self._held)):
            if self._held:  # a signal handler may have flushed in the middle of this
                self._log(self._held.popleft())
        self._write()
