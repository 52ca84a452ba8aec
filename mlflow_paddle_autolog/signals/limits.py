"""Limits that a worker process puts on itself."""

import ctypes
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PR_SET_PDEATHSIG = 1


class OutOfTime(BaseException):
    """Not an `Exception`, which the code that it interrupts might catch."""


def end_with_parent() -> None:
    """On Linux, even while native code holds the interpreter."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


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
