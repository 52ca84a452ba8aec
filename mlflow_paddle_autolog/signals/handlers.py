"""Signal handlers that can be put back as they were, Paddle's own included."""

import ctypes
import os
import platform
import signal
import sys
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


def is_default(number: int) -> bool:
    """Python's answer alone misses a handler that was set in C, as `faulthandler` sets its own."""
    action = _sigaction(number, None)
    is_set_in_c = action is not None and ctypes.c_void_p.from_buffer(action).value
    return signal.getsignal(number) == signal.SIG_DFL and not is_set_in_c


def replace_handler(number: int, handler: Callable[..., None]) -> Callable[[], None]:
    """Returns the undoing. Paddle sets a C handler behind Python's back."""
    previous, previous_in_c = signal.getsignal(number), _sigaction(number, None)
    signal.signal(number, handler)

    def restore() -> None:
        if on_main_thread():
            signal.signal(number, previous)
        _sigaction(number, previous_in_c)

    return restore


def _mask_of(action: Any) -> Any:
    return ctypes.byref(action, ctypes.sizeof(ctypes.c_void_p))


def seal(number: int) -> bool:
    """Mark the handler in a way that any later `signal.signal` undoes. Returns whether it could.

    The mark is the signal's own bit in the handler's mask, which changes nothing.
    """
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return False  # where `struct sigaction` may have another layout
    action = _sigaction(number, None)
    ctypes.CDLL(None).sigaddset(_mask_of(action), number)
    return _sigaction(number, action) is not None


def is_sealed(number: int) -> bool:
    return ctypes.CDLL(None).sigismember(_mask_of(_sigaction(number, None)), number) == 1
