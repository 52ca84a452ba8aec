"""Finds on the stack the loop that is calling us, or what the script has called of MLflow."""

import sys
from collections.abc import Callable
from types import FrameType

_ON_THE_WAY = ("mlflow", __name__.partition(".")[0], "contextlib")
_QUESTIONS = ("list_", "search_", "get_metric_history", "download_artifacts", "load_table")


def nearest_caller(is_wanted: Callable[[FrameType], bool]) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_wanted(frame):
        frame = frame.f_back
    return frame


def _functions() -> list[str]:
    """Those of MLflow between here and the script, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    names = []
    while frame and (package := frame.f_globals.get("__name__", "").split(".")[0]) in _ON_THE_WAY:
        if package == "mlflow":
            names.append(frame.f_code.co_name)
        frame = frame.f_back
    return names


def is_logging_table() -> bool:
    """`log_table` lists the folder, downloads the table if it is there, and uploads all rows."""
    return "log_table" in _functions()


def is_scripts_question() -> bool:
    """Whether the script gets the answer to a listing, a search or a history.

    MLflow also asks these on the way to loading, logging or registering a model.
    """
    called = [name for name in _functions() if "wrap" not in name and name != "inner"]
    return not called or called[-1].startswith(_QUESTIONS)
