"""Work on a thread of its own, which can be waited for or given up."""

import contextvars
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Wakeup:
    """Wakes a waiting thread. Unlike an `Event`, it is safe inside a signal handler."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self._calls.put(None)

    def wait(self, seconds: float | None) -> bool:
        """Returns whether it was set."""
        with suppress(queue.Empty):
            self._calls.get(timeout=seconds)
            return True
        return False


class BackgroundJob(Generic[T]):
    """Not a `Future`: the interpreter waits at exit for a pool's threads, however stuck."""

    def __init__(self, work: Callable[[], T], wakeup: Wakeup) -> None:
        self.began_at = time.monotonic()
        self.is_done = False
        self.error: BaseException | None = None
        self._work, self._wakeup = work, wakeup
        run = contextvars.copy_context().run
        try:
            threading.Thread(
                target=run, args=[self._run], name="mlflow-paddle", daemon=True
            ).start()
        except RuntimeError:  # Python 3.12 starts no thread at exit
            self._run()

    def _run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._wakeup.set()

    def result(self) -> T:
        if self.error:
            raise self.error
        return self._value
