"""Ends open recordings when the process is told to stop, and changes nothing else about that."""

import atexit
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, Protocol

from ..internals import signals
from ..interruptions import call_handler, is_interruption
from . import watchdog

# Schedulers follow SIGTERM with SIGKILL soon after; what is left waits safely in the spool.
SECONDS_AFTER_SIGNAL = 10.0
SECONDS_BEFORE_USERS_HANDLER = 3.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Recording(Protocol):
    def finish(self, status: str, patience: float | None = None) -> None: ...
    def announce(self, status: str, seconds: float) -> None: ...


_open: list[Any] = []
_signalled = False
_error_before: BaseException | None = None


def open_recordings() -> list[Any]:
    return list(_open)


def status_after(error: BaseException | None) -> str:
    if error is None:
        return "FINISHED"
    if isinstance(error, KeyboardInterrupt) or (_signalled and is_interruption(error)):
        return "KILLED"
    if isinstance(error, SystemExit):
        return "KILLED" if _signalled else "FAILED" if error.code else "FINISHED"
    return "FAILED"


@contextmanager
def _children_ignored() -> Iterator[None]:
    """A scheduler signals the DataLoader's workers too, and Paddle raises when they die."""
    number = getattr(signal, "SIGCHLD", None)
    if number is None or not callable(previous := signal.getsignal(number)):
        yield
        return
    missed: list[int] = []
    signal.signal(number, lambda *_: missed.append(number))
    try:
        yield
    finally:
        signal.signal(number, previous)
    if missed:
        signal.raise_signal(number)


class _Handler:
    """Holds what it replaced, so that it still works at the end of a chain of the user's."""

    def __init__(self, number: int) -> None:
        self._previous = signal.getsignal(number)
        self.uninstall = signals.replace_handler(number, self)
        if number == signal.SIGTERM and not callable(self._previous):
            watchdog.start(lambda: self._end_process(number))

    def _end_process(self, number: int) -> None:
        self.uninstall()
        try:
            for recording in _open[::-1]:
                recording.finish("KILLED", SECONDS_AFTER_SIGNAL)
        finally:
            os.kill(os.getpid(), number)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _signalled
        _signalled = True
        recordings = _open[::-1]
        with _children_ignored():
            if not callable(self._previous):
                watchdog.stop()
                self._end_process(number)
                return
            # Said first, because the user's handler may end the process without unwinding it.
            for recording in recordings:
                recording.announce("KILLED", SECONDS_BEFORE_USERS_HANDLER)
            call_handler(self._previous, number, frame)
            for recording in recordings:
                recording.announce("RUNNING", 0)


def _uninstall_handlers() -> None:
    watchdog.stop()
    for number in _SIGNALS:
        if isinstance(handler := signal.getsignal(number), _Handler):
            handler.uninstall()


def watch(recording: Recording) -> None:
    global _signalled, _error_before
    if not _open:
        _signalled, _error_before = False, getattr(sys, "last_value", None)
    _open.append(recording)
    for number in _SIGNALS if signals.on_main_thread() else ():
        current = signal.getsignal(number)
        # KeyboardInterrupt reaches the recording by itself.
        is_left_alone = current in (None, signal.SIG_IGN, signal.default_int_handler)
        if not is_left_alone and not isinstance(current, _Handler):
            _Handler(number)


def unwatch(recording: Recording) -> None:
    with suppress(ValueError):
        _open.remove(recording)
    if not _open and signals.on_main_thread():
        _uninstall_handlers()


def finish_all(error: BaseException | None) -> None:
    for recording in _open[::-1]:
        recording.finish(status_after(error))


@atexit.register
def _at_exit() -> None:
    error = getattr(sys, "last_value", None)
    finish_all(None if error is _error_before else error)


def _after_fork() -> None:
    _open.clear()
    try:
        _uninstall_handlers()
    finally:
        watchdog.release_signal_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=watchdog.hold_signal_for_fork,
        after_in_parent=watchdog.release_signal_after_fork,
        after_in_child=_after_fork,
    )
