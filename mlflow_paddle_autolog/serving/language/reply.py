"""The text of a reply, as its tokens come."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

_UNFINISHED = "\ufffd"  # a character whose other bytes are in the next token
_MOST_WAITING = 16  # tokens, after which it is plain that they are no such thing


class Reply:
    """Gives out only text that is sure to stay: whole characters, and no start of a stop text."""

    def __init__(
        self,
        tokenizer: Any,
        ends: Collection[int],
        stops: Sequence[str],
        before: Sequence[int] = (),
        on_text: Callable[[str], object] = len,
    ) -> None:
        """`before` are the tokens that it continues, which decide whether a space comes first."""
        self._tokenizer, self._ends, self._stops, self._on_text = tokenizer, ends, stops, on_text
        self._before, self._waiting, self._held = list(before), list[int](), ""
        self._pieces: list[str] = []
        self.token_count, self.has_stopped = 0, False

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def _take_waiting(self, *, is_last: bool) -> None:
        new = self._decode(self._before + self._waiting)[len(self._decode(self._before)) :]
        is_whole = new and not new.endswith(_UNFINISHED)
        if is_whole or is_last or len(self._waiting) > _MOST_WAITING:
            self._before, self._waiting = self._waiting if new else self._before, []
            self._held += new
        held = self._held
        if found := [at for stop in self._stops if (at := held.find(stop)) >= 0]:
            sure, self.has_stopped = min(found), True
            held, self._waiting = held[:sure], []
        else:
            starts = (at for at in range(len(held)) for s in self._stops if s.startswith(held[at:]))
            sure = len(held) if is_last else next(starts, len(held))
        self._pieces.append(held[:sure])
        self._held = held[sure:]
        self._on_text(held[:sure])

    def add(self, token: int) -> bool:
        """Returns whether it wants another."""
        if not self.has_stopped:
            self.token_count += 1
            if token in self._ends:
                self.has_stopped = True
            else:
                self._waiting.append(token)
                self._take_waiting(is_last=False)
        return not self.has_stopped

    def finish(self) -> None:
        self._take_waiting(is_last=True)
