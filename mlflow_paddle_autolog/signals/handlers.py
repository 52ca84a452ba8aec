"""Signal handlers that can be put back as they were, Paddle's own included."""

import ctypes
import os
import platform
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SECONDS_FOR_MAIN_THREAD = 3.0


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


class Watchdog:
    """Acts for a sealed handler that should have run and has not. Make it on the main thread.

    A Python handler runs only once that thread is back in Python. A training that is stuck in
    Paddle would otherwise outlive a signal that ends it without us.
    """

    def __init__(self) -> None:
        self.acts: dict[int, Callable[[], None]] = {}  # by signal
        self._pid = os.getpid()
        self._stopped = threading.Event()
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self._writer.setblocking(False)
        # A process has one such descriptor, and an event loop that holds it keeps it.
        if (taken := signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(taken)
        threading.Thread(target=self._watch, name="mlflow-paddle-watchdog", daemon=True).start()

    def _watch(self) -> None:
        with self._reader:
            while numbers := self._reader.recv(64):
                for number in self.acts.keys() & numbers:
                    is_late = not self._stopped.wait(SECONDS_FOR_MAIN_THREAD)
                    # If the user has set a handler since, even for a while, it may be theirs.
                    if is_late and is_sealed(number):
                        self.acts[number]()

    def stop(self) -> None:
        if (taken := signal.set_wakeup_fd(-1)) != self._writer.fileno():
            signal.set_wakeup_fd(taken)
        if os.getpid() == self._pid:
            self._stopped.set()
            with suppress(OSError):
                self._writer.shutdown(socket.SHUT_WR)  # forked workers may hold it open
        self._writer.close()
