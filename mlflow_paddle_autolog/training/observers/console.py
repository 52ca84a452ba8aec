"""`console.log`: a copy of what Python code writes to standard output and error."""

import re
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...patching import Patch
from ..context import Context
from ..events import Ending

HEAD, TAIL = 250_000, 750_000  # the characters that are kept
_LONGEST_LINE, _MOST_WAITING = 10_000, 100_000
_CONTROL = re.compile(r"(\r|\n|\x08+|\x1b\[[0-?]*[ -/]*[@-~])")
SECONDS_BETWEEN_COPIES = 10.0
_BYTES_A_SECOND = 20_000  # so a long log, which is sent whole, is sent less often


class Transcript:
    """A progress bar leaves its last state. Of a long text, the beginning and the end are kept."""

    def __init__(self) -> None:
        self.length = 0  # of all that was written
        self._waiting: deque[str] = deque()
        self._folded = 0
        self._lock = threading.RLock()
        self._is_folding = False
        self._line, self._column = "", 0
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_size = self._tail_size = self._left_out = 0

    def write(self, text: str) -> None:
        self._waiting.append(text)
        self.length += len(text) or 1
        if self.length - self._folded > _MOST_WAITING and self._lock.acquire(blocking=False):
            try:
                self._fold()
            finally:
                self._lock.release()

    def _fold(self) -> None:
        if self._is_folding:  # a signal handler has printed
            return
        self._is_folding, self._folded = True, self.length
        try:
            text = "".join([self._waiting.popleft() for _ in range(len(self._waiting))])
            for piece in filter(None, _CONTROL.split(text)):
                self._show(piece)
        finally:
            self._is_folding = False

    def _show(self, piece: str) -> None:
        line, column = self._line, self._column
        if piece == "\n":
            self._end_line()
        elif piece[0] in "\r\x08":
            self._column = 0 if piece == "\r" else max(column - len(piece), 0)
        elif piece in ("\x1b[K", "\x1b[0K", "\x1b[2K"):
            self._line = "" if "2" in piece else line[:column]
        elif piece == "\x1b[A" and (lines := self._tail or self._head):
            # An inner bar goes back up to the outer one, which is then written over.
            self._line = lines.pop()[:-1]
            self._tail_size -= (len(self._line) + 1) * (lines is self._tail)
            self._head_size -= (len(self._line) + 1) * (lines is self._head)
        elif not piece.startswith("\x1b["):
            self._line = (line[:column] + piece + line[column + len(piece) :])[:_LONGEST_LINE]
            self._column = column + len(piece)

    def _end_line(self) -> None:
        line, self._line, self._column = self._line.rstrip() + "\n", "", 0
        if self._head_size < HEAD:
            self._head.append(line)
            self._head_size += len(line)
            return
        self._tail.append(line)
        self._tail_size += len(line)
        while self._tail_size > TAIL:
            self._tail_size -= len(self._tail.popleft())
            self._left_out += 1

    def text(self) -> str:
        with self._lock:
            self._fold()
            gap = [f"[{self._left_out:,} lines are left out]\n"] * bool(self._left_out)
            return "".join([*self._head, *gap, *self._tail, self._line])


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
