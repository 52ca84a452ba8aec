"""`Training`, and all else that an adapter may use. Importing it imports no Paddle."""

from ..runs.keys import Keys, SharedKey
from ..runs.run import Run
from ..runs.tags import Axis
from .best import Rule
from .context import Purpose, RunRequest
from .core import Result, Training
from .events import Completed, CurvesWanted, Ended, Ending, EpochEnded, Evaluated, StepEnded
from .lifecycle import options_for_one_training, shutdown, status_after, warn_of_idle_options
from .observers.report import expect_report, new_predictions

__all__ = [
    "Axis",
    "Completed",
    "CurvesWanted",
    "Ended",
    "Ending",
    "EpochEnded",
    "Evaluated",
    "Keys",
    "Purpose",
    "Result",
    "Rule",
    "Run",
    "RunRequest",
    "SharedKey",
    "StepEnded",
    "Training",
    "expect_report",
    "new_predictions",
    "options_for_one_training",
    "shutdown",
    "status_after",
    "warn_of_idle_options",
]
