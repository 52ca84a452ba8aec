"""Says on the run why its training failed."""

import traceback
from functools import partial

from ...faults import describe
from ...gate import public_error
from ...runs import tags
from ..context import Context, Purpose
from ..events import Ending, Failed

_MOST_CHARACTERS = 200_000


class FailureLog:
    def __init__(self, context: Context) -> None:
        self._context, self._has_message = context, False
        context.events.subscribe(Failed, self._log_message, "why the training failed")
        context.events.subscribe(Ending, self._end, "why the training failed")

    def _log_message(self, failed: Failed) -> None:
        """The first message stands."""
        if not self._has_message:
            self._has_message = True
            self._context.recording.set_tags({tags.ERROR: failed.message})

    def _end(self, ending: Ending) -> None:
        recording = self._context.recording
        if ending.status == "FAILED" and ending.error:
            mask, half = partial(public_error, ending.error), _MOST_CHARACTERS // 2
            self._log_message(Failed(describe(ending.error, mask)))
            text = mask("".join(traceback.format_exception(ending.error)))
            if len(text) > _MOST_CHARACTERS:
                text = f"{text[:half]}\n[...]\n{text[-half:]}"
            recording.log_text("traceback.txt", text)
        elif ending.status == "FINISHED" and self._context.request.purpose is Purpose.TRAINING:
            recording.delete_tag(tags.ERROR)  # of an attempt that this one made good
