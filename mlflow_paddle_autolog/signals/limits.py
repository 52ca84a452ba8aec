"""Limits that a worker process puts on itself."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


class OutOfTime(BaseException):
    """Not an `Exception`, which the code that it interrupts might catch."""


def end_before_parent() -> None:
    """On Linux: with it, even in native code, and in its place if memory is short."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def leave_parents_signals() -> None:
    """For a forked child: none of the script's handlers runs in it, and Ctrl-C passes it by."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _interrupt(*_: object) -> None:
    raise OutOfTime


@contextmanager
def cpu_time_limit(seconds: float) -> Iterator[None]:
    """Raise `OutOfTime` once the block has computed for so long. Windows has no such timer."""
    if not hasattr(signal, "setitimer"):
        yield
        return
    signal.signal(signal.SIGPROF, _interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
