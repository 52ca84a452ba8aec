"""`Training`, and all else that an adapter may use. Importing it imports no Paddle."""

from ..runs.keys import clean as clean_key
from ..runs.scalars import to_number
from .core import Training
from .current import current_training, open_trainings, options_for_one_training, status_after
from .events import Completed, Ended, Ending, EpochEnded, Evaluated, StepEnded
from .lifecycle import Purpose, RunRequest
from .observers.report import expect_report, new_predictions

__all__ = [
    "Completed",
    "Ended",
    "Ending",
    "EpochEnded",
    "Evaluated",
    "Purpose",
    "RunRequest",
    "StepEnded",
    "Training",
    "clean_key",
    "current_training",
    "expect_report",
    "new_predictions",
    "open_trainings",
    "options_for_one_training",
    "status_after",
    "to_number",
]
