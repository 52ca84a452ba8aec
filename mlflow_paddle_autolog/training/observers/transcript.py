"""What a terminal would show of a stream of text, within a limit of size."""

import re
import threading
from collections import deque

HEAD, TAIL = 250_000, 750_000  # the characters that are kept
_LONGEST_LINE, _MOST_WAITING = 10_000, 100_000
_CONTROL = re.compile(r"(\r|\n|\x08+|\x1b\[[0-?]*[ -/]*[@-~])")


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
