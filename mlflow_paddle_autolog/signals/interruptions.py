"""A signal handler may run in the middle of our code. What it raises there is the user's."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

_last: BaseException | None = None
_LONGEST_WAIT = 2.0


def call_handler(handler: Callable[..., Any], *arguments: Any) -> None:
    global _last
    try:
        handler(*arguments)
    except BaseException as error:
        _last = error
        raise


def _code_of(handler: Any) -> Any:
    return getattr(handler.func if isinstance(handler, partial) else handler, "__code__", None)


def is_interruption(error: BaseException) -> bool:
    if error is _last:
        return True
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = [_code_of(handler) for handler in handlers if callable(handler)]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def held_if_possible(lock: "threading.RLock") -> Iterator[None]:
    """Go on without the lock in the end: its holder may wait for the very write we interrupted."""
    is_held = lock.acquire(timeout=_LONGEST_WAIT)
    try:
        yield
    finally:
        if is_held:
            lock.release()
