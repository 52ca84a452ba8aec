"""Holds other threads' trainings between two steps while a network is exported.

An export and an optimizer's step both switch Paddle's process-wide program, and together they
crash the process. The random streams, which an export rewinds, are process-wide too.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# A training that shows no step for this long, or stays outside Paddle, may be waiting for us.
SECONDS_FOR_A_STEP = 10.0
_SECONDS_OUTSIDE_PADDLE = 0.3

_lock = threading.RLock()
_is_wanted = False
_last_steps: dict[int, float] = {}  # by thread


def wait_for_exports() -> None:
    """Wait here while another thread exports. Call it between the steps of a training."""
    thread = threading.get_ident()
    _last_steps[thread] = time.monotonic()
    if _is_wanted:
        stop_training()
        with _lock:
            _last_steps[thread] = time.monotonic()


def stop_training() -> None:
    """Tell exports that they need not wait for this thread."""
    _last_steps.pop(threading.get_ident(), None)


def _is_inside_paddle(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    stack = traceback.walk_stack(frame) if frame else ()
    return any(str(each.f_globals.get("__name__")).startswith("paddle") for each, _ in stack)


def _wait_for_others() -> None:
    seen_inside: dict[int, float] = {}
    while steps := _last_steps.copy():
        now = time.monotonic()
        for thread, began in steps.items():
            if _is_inside_paddle(thread) or thread not in seen_inside:
                seen_inside[thread] = now
            is_idle = now - seen_inside[thread] > _SECONDS_OUTSIDE_PADDLE
            if is_idle or now - began > SECONDS_FOR_A_STEP:
                _last_steps.pop(thread, None)
        time.sleep(0.001)


@contextmanager
def others_paused() -> Iterator[None]:
    global _is_wanted
    thread = threading.get_ident()
    is_training = _last_steps.pop(thread, None) is not None
    with _lock:
        was_wanted, _is_wanted = _is_wanted, True
        try:
            _wait_for_others()
            yield
        finally:
            _is_wanted = was_wanted
            if is_training:
                _last_steps[thread] = time.monotonic()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_last_steps.clear)
