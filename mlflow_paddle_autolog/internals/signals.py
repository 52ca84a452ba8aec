"""Signal handlers that can be put back as they were, Paddle's own included."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from typing import Any


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _sigaction(number: int, new: Any) -> Any:
    """Install `new` if given, and return the C handler that was there, as opaque bytes."""
    if os.name != "posix":
        return None
    old = ctypes.create_string_buffer(512)
    return old if ctypes.CDLL(None).sigaction(number, new, old) == 0 else None


def replace_handler(number: int, handler: Callable[..., None]) -> Callable[[], None]:
    """Returns the undoing. Paddle sets a C handler behind Python's back."""
    previous, previous_in_c = signal.getsignal(number), _sigaction(number, None)
    signal.signal(number, handler)

    def restore() -> None:
        if on_main_thread():
            signal.signal(number, previous)
        _sigaction(number, previous_in_c)

    return restore


def python_handlers() -> dict[int, Callable[..., Any]]:
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return {number: handler for number, handler in handlers.items() if callable(handler)}
