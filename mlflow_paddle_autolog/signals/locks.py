"""Takes a lock in code that a signal handler may run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 2.0


@contextmanager
def held_if_possible(lock: "threading.RLock") -> Iterator[None]:
    """Go on without the lock in the end: its holder may wait for the very write we interrupted."""
    is_held = lock.acquire(timeout=_LONGEST_WAIT)
    try:
        yield
    finally:
        if is_held:
            lock.release()
