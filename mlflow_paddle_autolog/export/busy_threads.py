"""Whether other threads make a fork unsafe for the process that forks.

Before a fork, NumPy's OpenBLAS stops its own threads. That never ends if one of ours is using them.
"""

import sys
import threading
import time
import traceback
from contextlib import suppress
from types import FrameType

from ..workers import activity
from .copying.users_code import is_installed

_SECONDS_OF_A_HEARTBEAT = 0.05  # of computing, in all its life
_WAITS = threading.Thread.join.__code__, threading.Condition.wait.__code__  # for another thread
_LOOKS, _SECONDS_BETWEEN_LOOKS = 5, 0.01


def _may_compute(thread: threading.Thread, frame: FrameType) -> bool:
    """It does so now, or it runs the user's code, which has done so and may again at any time."""
    with suppress(OSError):  # it has ended
        state, ticks = activity.state_and_ticks(f"self/task/{thread.native_id}")
        frames = [each for each, _ in traceback.walk_stack(frame)]
        is_users = not all(is_installed(each.f_globals.get("__name__", "")) for each in frames)
        is_waiting = any(
            f.f_code in _WAITS and f.f_locals.get("timeout") is None for f in frames[:2]
        )
        has_computed = ticks / activity.TICKS_IN_A_SECOND > _SECONDS_OF_A_HEARTBEAT
        return state == "R" or (is_users and has_computed and not is_waiting)
    return False


def are_quiet() -> bool:
    for look in range(_LOOKS):
        time.sleep(_SECONDS_BETWEEN_LOOKS * bool(look))
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        others = [t for t in threading.enumerate() if not t.name.startswith("mlflow-paddle")]
        if not any(_may_compute(t, frames[t.ident]) for t in others if t.ident in frames):
            return True
    return False
