"""`console.log`: a copy of what Python code writes to standard output and error."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...patching import Patch
from ..context import Context
from ..events import Ending
from .transcript import Transcript

SECONDS_BETWEEN_COPIES = 10.0
_BYTES_A_SECOND = 20_000  # so a long log, which is sent whole, is sent less often


class _Tap:
    """Listens to the streams' `write`. They stay the same objects, and so stay terminals."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._patches: list[tuple[Any, Patch]] = []
        self._transcripts: list[Transcript] = []
        self._unclaimed: Transcript | None = None  # what no training has seen printed

    def _write(self, original: Callable[..., Any], text: Any, *rest: Any, **more: Any) -> Any:
        written = original(text, *rest, **more)
        if isinstance(text, str):
            for transcript in self._transcripts or filter(None, [self._unclaimed]):
                transcript.write(text)
        return written

    def _follow_streams(self) -> None:
        wanted = [sys.stdout, sys.stderr] if self._transcripts or self._unclaimed else []
        for stream, patch in list(self._patches):
            if not any(stream is each for each in wanted):
                patch.undo()
                self._patches.remove((stream, patch))
        for stream in wanted:
            if not any(stream is each for each, _ in self._patches):
                with suppress(AttributeError, TypeError):  # there may be none, as under pythonw
                    self._patches.append((stream, Patch(stream, "write", self._write)))

    def listen_between_trainings(self, is_on: bool) -> None:
        with self._lock:
            self._unclaimed = (self._unclaimed or Transcript()) if is_on else None
            self._follow_streams()

    def open(self) -> Transcript:
        with self._lock:
            transcript = self._unclaimed or Transcript()
            self._unclaimed = self._unclaimed and Transcript()
            self._transcripts = [*self._transcripts, transcript]
            self._follow_streams()
            return transcript

    def close(self, transcript: Transcript) -> None:
        with self._lock:
            self._transcripts = [each for each in self._transcripts if each is not transcript]
            self._follow_streams()


_tap = _Tap()
listen_between_trainings = _tap.listen_between_trainings


def log(context: Context) -> None:
    """Send what was printed since the last training, and then what is printed until the end."""
    transcript, has_ended = _tap.open(), threading.Event()
    name = context.recording.numbered("console", ".log")

    def send() -> int:
        context.recording.log_text(name, text := transcript.text(), grows=True)
        return len(text)

    def keep_sending() -> None:
        sent = size = 0
        is_last = False
        while not is_last:
            is_last = has_ended.wait(max(SECONDS_BETWEEN_COPIES, size / _BYTES_A_SECOND))
            if transcript.length != sent:
                sent, size = transcript.length, send()

    def end(_: Ending) -> None:
        _tap.close(transcript)
        has_ended.set()

    context.events.subscribe(Ending, end, name)
    context.in_background(keep_sending, name)
