"""Holds other threads' trainings between two steps while a network is exported.

An export and an optimizer's step both switch Paddle's process-wide program, and together they
crash the process. The random streams, which an export rewinds, are process-wide too.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A training that has shown no step for this long may be waiting for us, so we do not wait for it.
SECONDS_FOR_A_STEP = 10.0

_lock = threading.RLock()
_is_wanted = False
_last_steps: dict[int, float] = {}  # by thread


def give_way() -> None:
    """Call between the steps of a training."""
    thread = threading.get_ident()
    _last_steps[thread] = time.monotonic()
    if _is_wanted:
        del _last_steps[thread]
        with _lock:
            _last_steps[thread] = time.monotonic()


def leave() -> None:
    """This thread has stopped training."""
    _last_steps.pop(threading.get_ident(), None)


def _is_anyone_in_a_step() -> bool:
    oldest = time.monotonic() - SECONDS_FOR_A_STEP
    return any(began > oldest for began in _last_steps.copy().values())


@contextmanager
def others_paused() -> Iterator[None]:
    global _is_wanted
    thread = threading.get_ident()
    is_training = _last_steps.pop(thread, None) is not None
    with _lock:
        was_wanted, _is_wanted = _is_wanted, True
        try:
            while _is_anyone_in_a_step():
                time.sleep(0.001)
            yield
        finally:
            _is_wanted = was_wanted
            if is_training:
                _last_steps[thread] = time.monotonic()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_last_steps.clear)
