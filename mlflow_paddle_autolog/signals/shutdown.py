"""Ends open trainings when the process is told to stop, and changes nothing else about that."""

import atexit
import builtins
import dis
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from ..patching import Patch
from . import handlers
from .handlers import Watchdog
from .interruptions import call_handler, is_interruption

# Schedulers follow SIGTERM with SIGKILL soon after; what is left waits safely in the spool.
SECONDS_AFTER_SIGNAL = 10.0
SECONDS_BEFORE_USERS_HANDLER = 3.0
# With a handler of the user's, these mean anything, such as "save a checkpoint".
_USERS_SIGNALS = [signal.SIGUSR1, signal.SIGUSR2] if os.name == "posix" else []
_HANGUP = [signal.SIGHUP] if os.name == "posix" else []
_SIGNALS = (signal.SIGTERM, signal.SIGINT, *_HANGUP, *_USERS_SIGNALS)
_FIRST_PID = os.getpid()


class Finishable(Protocol):
    def finish(self, status: str, patience: float | None = None) -> None: ...
    def finish_after(self, error: BaseException | None) -> None: ...
    def announce(self, status: str, seconds: float) -> None: ...


T = TypeVar("T", bound=Finishable)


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

    def __init__(self, number: int, shutdown: "Shutdown") -> None:
        self._number, self._shutdown = number, shutdown
        self._previous = signal.getsignal(number)
        self.uninstall = handlers.replace_handler(number, self)

    def end_process(self) -> None:
        self.uninstall()
        try:
            for training in self._shutdown.open[::-1]:
                training.finish("KILLED", SECONDS_AFTER_SIGNAL)
        finally:
            os.kill(os.getpid(), self._number)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._shutdown.was_signalled = True
        trainings = self._shutdown.open[::-1]
        with _children_ignored():
            if not callable(self._previous):
                self._shutdown.stop_watchdog()
                self.end_process()
                return
            # Said first, because the user's handler may end the process without unwinding it.
            for training in trainings:
                training.announce("KILLED", SECONDS_BEFORE_USERS_HANDLER)
            call_handler(self._previous, number, frame)
            for training in trainings:
                training.announce("RUNNING", 0)


def _is_to_be_handled(number: int) -> bool:
    if number in _USERS_SIGNALS:
        return handlers.is_default(number)
    current = signal.getsignal(number)
    # KeyboardInterrupt reaches the training by itself.
    is_left_alone = current in (None, signal.SIG_IGN, signal.default_int_handler)
    return not is_left_alone and not isinstance(current, _Handler)


def at_exit(work: Callable[[], None]) -> None:
    atexit.register(work)


def may_end_unnoticed() -> bool:
    """Whether this is a child with no open training. `os._exit` or SIGTERM is its usual end."""
    is_child = os.getpid() != _FIRST_PID or multiprocessing.parent_process() is not None
    return is_child and not any(shutdown.open for shutdown in Shutdown.all)


class Shutdown(Generic[T]):
    """Finishes what it watches on a signal and at exit. A process needs just one."""

    all: ClassVar[list["Shutdown[Any]"]] = []

    def __init__(self) -> None:
        self.all.append(self)
        self.open: list[T] = []  # oldest first
        self.was_signalled = False
        self._error_before: BaseException | None = None
        self.last_exit: tuple[SystemExit, FrameType] | None = None  # and the outermost frame
        self._watchdog: Watchdog | None = None
        self._forking = threading.local()
        atexit.register(self._at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._hold_signals,
                after_in_parent=self._release_signals,
                after_in_child=self._after_fork,
            )

    def watch(self, training: T) -> None:
        if not self.open:
            self.was_signalled, self._error_before = False, getattr(sys, "last_value", None)
        self.open.append(training)
        for number in filter(_is_to_be_handled, _SIGNALS if handlers.on_main_thread() else ()):
            ends_process = not callable(signal.getsignal(number))
            handler = _Handler(number, self)
            if ends_process and handlers.seal(number):
                self._watchdog = self._watchdog or Watchdog()
                self._watchdog.acts[number] = handler.end_process

    def unwatch(self, training: T) -> None:
        with suppress(ValueError):
            self.open.remove(training)
        if not self.open and handlers.on_main_thread():
            self._uninstall_handlers()

    def status_after(self, error: BaseException | None) -> str:
        """The status of a run whose training ended with this error, or with none."""
        if error is None:
            return "FINISHED"
        if isinstance(error, KeyboardInterrupt) or (self.was_signalled and is_interruption(error)):
            return "KILLED"
        if isinstance(error, SystemExit):
            return "KILLED" if self.was_signalled else "FAILED" if error.code else "FINISHED"
        return "FAILED"

    def finish_all(self, error: BaseException | None) -> None:
        for training in self.open[::-1]:
            training.finish_after(error)

    def stop_watchdog(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.stop()

    def _uninstall_handlers(self) -> None:
        self.stop_watchdog()
        for number in _SIGNALS:
            if isinstance(handler := signal.getsignal(number), _Handler):
                handler.uninstall()

    def uncaught_error(self) -> BaseException | None:
        """At exit: the error that ended the script."""
        error = getattr(sys, "last_value", None)
        return self._uncaught_exit() if error is self._error_before else error

    def _uncaught_exit(self) -> SystemExit | None:
        if self.last_exit is None:
            return None
        error, script = self.last_exit
        has_returned = dis.opname[script.f_code.co_code[script.f_lasti]].startswith("RETURN")
        return None if has_returned else error

    def _at_exit(self) -> None:
        self.finish_all(self.uncaught_error())

    def _hold_signals(self) -> None:
        """Until it has stopped the watchdog, a child would report its signals as its parent's."""
        if self._watchdog:
            self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._watchdog.acts)

    def _release_signals(self) -> None:
        if (mask := vars(self._forking).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _after_fork(self) -> None:
        self.open.clear()
        try:
            self._uninstall_handlers()
        finally:
            self._release_signals()


class ExitWatch:
    """Notes each call of `sys.exit`, since Python does not say at exit what its status is."""

    def __init__(self, shutdown: "Shutdown[Any]") -> None:
        self._shutdown = shutdown
        self._patches = [Patch(sys, "exit", self._exit)]
        if type(quitter := getattr(builtins, "exit", None)).__name__ == "Quitter":  # and `quit`
            self._patches.append(Patch(type(quitter), "__call__", self._exit))

    def _exit(self, original: Callable[..., object], /, *args: object, **kwargs: object) -> None:
        try:
            original(*args, **kwargs)
        except SystemExit as error:
            if handlers.on_main_thread():
                outermost, _ = list(traceback.walk_stack(sys._getframe()))[-1]
                self._shutdown.last_exit = error, outermost
            raise

    def undo(self) -> None:
        while self._patches:
            self._patches.pop().undo()
