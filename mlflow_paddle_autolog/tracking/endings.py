"""Ends open recordings when the process is told to stop, and changes nothing else about that."""

import atexit
import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, Protocol

# Schedulers follow SIGTERM with SIGKILL soon after; what is left waits safely in the spool.
SECONDS_AFTER_SIGNAL = 10.0
SECONDS_BEFORE_USERS_HANDLER = 3.0


class Recording(Protocol):
    def finish(self, status: str, patience: float | None = None) -> None: ...
    def announce(self, status: str, seconds: float) -> None: ...


_open: list[Any] = []
# By signal: Python's handler, and the C one, which Paddle sets behind Python's back.
_previous: dict[int, tuple[Any, Any]] = {}
_signalled = False
_raised_by_handler: BaseException | None = None
_error_before: BaseException | None = None


def open_recordings() -> list[Any]:
    return list(_open)


def status_after(error: BaseException | None) -> str:
    if error is None:
        return "FINISHED"
    if isinstance(error, KeyboardInterrupt) or error is _raised_by_handler:
        return "KILLED"
    if isinstance(error, SystemExit):
        return "KILLED" if _signalled else "FAILED" if error.code else "FINISHED"
    return "FAILED"


def _sigaction(number: int, new: Any) -> Any:
    """Install `new` if given, and return the C handler that was there, as opaque bytes."""
    if os.name != "posix":
        return None
    old = ctypes.create_string_buffer(512)
    return old if ctypes.CDLL(None).sigaction(number, new, old) == 0 else None


def _on_signal(number: int, frame: FrameType | None) -> None:
    global _signalled, _raised_by_handler
    _signalled = True
    previous = _previous.get(number, (signal.SIG_DFL, None))[0]
    recordings = _open[::-1]
    if not callable(previous):
        _restore(number)
        try:
            for recording in recordings:
                recording.finish("KILLED", SECONDS_AFTER_SIGNAL)
        finally:
            os.kill(os.getpid(), number)
        return
    # Said first, because the user's handler may end the process without unwinding it.
    for recording in recordings:
        recording.announce("KILLED", SECONDS_BEFORE_USERS_HANDLER)
    try:
        previous(number, frame)
    except BaseException as error:
        _raised_by_handler = error
        raise
    for recording in recordings:
        recording.announce("RUNNING", 0)


def _restore(number: int) -> None:
    # If the user's handler has replaced ours it stays, and may still call ours.
    if signal.getsignal(number) is _on_signal:
        python_handler, c_handler = _previous.pop(number, (signal.SIG_DFL, None))
        signal.signal(number, python_handler)
        _sigaction(number, c_handler)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def watch(recording: Recording) -> None:
    global _signalled, _error_before
    if not _open:
        _signalled, _error_before = False, getattr(sys, "last_value", None)
    _open.append(recording)
    for number in (signal.SIGTERM, signal.SIGINT) if _on_main_thread() else ():
        current = signal.getsignal(number)
        # KeyboardInterrupt reaches the recording by itself.
        if current not in (None, signal.SIG_IGN, signal.default_int_handler, _on_signal):
            _previous[number] = current, _sigaction(number, None)
            signal.signal(number, _on_signal)


def unwatch(recording: Recording) -> None:
    with suppress(ValueError):
        _open.remove(recording)
    if not _open and _on_main_thread():
        for number in list(_previous):
            _restore(number)


def finish_all(error: BaseException | None) -> None:
    for recording in _open[::-1]:
        recording.finish(status_after(error))


@atexit.register
def _at_exit() -> None:
    error = getattr(sys, "last_value", None)
    finish_all(None if error is _error_before else error)


def _after_fork() -> None:
    _open.clear()
    for number in list(_previous):
        _restore(number)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
