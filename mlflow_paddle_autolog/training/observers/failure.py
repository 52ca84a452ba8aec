"""Says on the run why its training failed."""

import traceback
from functools import partial
from typing import TYPE_CHECKING

from ...faults import describe
from ...gate import public_error
from ...runs import tags
from ..events import Ending
from ..lifecycle import Purpose

if TYPE_CHECKING:
    from ..core import Training

_MOST_CHARACTERS = 200_000


class Failure:
    def __init__(self, training: "Training") -> None:
        self._training, self._has_message = training, False
        training.subscribe(Ending, self._end, "why the training failed")

    def log_message(self, message: str) -> None:
        """The first message stands."""
        if not self._has_message:
            self._has_message = True
            self._training.recording.set_tags({tags.ERROR: message})

    def _end(self, ending: Ending) -> None:
        training = self._training
        if ending.status == "FAILED" and ending.error:
            mask, half = partial(public_error, ending.error), _MOST_CHARACTERS // 2
            self.log_message(describe(ending.error, mask))
            text = mask("".join(traceback.format_exception(ending.error)))
            if len(text) > _MOST_CHARACTERS:
                text = f"{text[:half]}\n[...]\n{text[-half:]}"
            training.log_text("traceback.txt", text)
        elif ending.status == "FINISHED" and training.purpose is Purpose.TRAINING:
            training.recording.delete_tag(tags.ERROR)  # of an attempt that this one made good
