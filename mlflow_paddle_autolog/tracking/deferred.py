"""Holds a training step's raw values for a moment, and logs many of them together.

Between two steps the caches are cold, and the same work takes ten times as long as in a batch.
Reading a tensor there would also make the loop wait for the device.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import time

# Short enough that a killed process loses less than a second of points.
SECONDS_HELD = 0.5
# A loop that does nothing but log would outrun the timer's thread, and fill the memory.
MOST_HELD = 2000


class Deferred:
    def __init__(self, together: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._together = together
        self._held: deque[tuple[Callable[..., None], tuple[object, ...], float]] = deque()
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    def add(self, log: Callable[..., None], *arguments: object) -> None:
        """Soon, on some thread, call `log(*arguments, time_in_ms)`. It must not raise."""
        self._held.append((log, arguments, time()))
        if len(self._held) >= MOST_HELD:
            self.flush()
        elif self._timer is None:
            timer = self._timer = threading.Timer(SECONDS_HELD, self._on_time)
            timer.daemon = True
            timer.start()

    def _on_time(self) -> None:
        self._timer = None
        with self._lock, self._together():
            self._log_held()

    def flush(self) -> None:
        # A signal handler may have interrupted the very write that the timer's thread waits for.
        is_locked = self._lock.acquire(timeout=2)
        try:
            self._log_held()
        finally:
            if is_locked:
                self._lock.release()

    def _log_held(self) -> None:
        for _ in range(len(self._held)):
            if self._held:  # a signal handler may have flushed in the middle of this
                log, arguments, at = self._held.popleft()
                log(*arguments, int(at * 1000))
