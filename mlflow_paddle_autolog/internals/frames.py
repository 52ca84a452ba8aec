"""Finds the loop that is calling us, for a front end that keeps its state in local variables."""

import sys
from collections.abc import Callable
from types import FrameType


def nearest_caller(is_wanted: Callable[[FrameType], bool]) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_wanted(frame):
        frame = frame.f_back
    return frame
