"""A request of texts, which a task can have the network read."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..batches import Batch, PreparedRequest
from ..config import Config
from ..engines import Arrays
from ..errors import refuse
from . import cutting
from .reading import Pair
from .running import TextNetwork
from .tokenizer import Row, Span, Template, Tokenizer

# Tokenized and sorted together, so that memory does not grow with the request.
_MOST_TEXTS, _MOST_CHARACTERS = 1024, 2**20


@dataclass
class Texts(PreparedRequest):
    pairs: list[Pair]
    tokenizer: Tokenizer
    network: TextNetwork
    config: Config
    adds_special_tokens: bool
    favours_longer: bool
    others: Mapping[str, Any]  # the keys of the request
    token_count: int = 0  # that the network has read so far

    def __post_init__(self) -> None:
        asked, limit, most = (
            self.config["max_length"],
            self.network.limit,
            self.config["max_characters"],
        )
        if asked and limit and asked > limit:
            raise refuse(f"`max_length` is {asked}, and the network takes up to {limit} tokens.")
        for row, (first, second) in enumerate(self.pairs):
            if (count := len(first) + len(second or "")) > most:
                raise refuse(
                    f"Row {row} has {count:,} characters. `max_characters` in model_config allows "
                    f"{most:,}."
                )

    def __len__(self) -> int:
        return len(self.pairs)

    def _template(self, is_pair: bool) -> tuple[Template, int]:
        """With the number of tokens that fit beside it."""
        if (template := self.tokenizer.pair if is_pair else self.tokenizer.single) is None:
            raise refuse(f"The model's tokenizer takes no {'pairs' if is_pair else 'text'}.")
        template = template if self.adds_special_tokens else template.bare()
        length = self.config["max_length"] or self.network.limit or 2**62
        if length <= template.size + is_pair:
            raise refuse(f"`max_length` is {length}, which leaves no room beside special tokens.")
        return template, length - template.size

    def _chunks(self) -> Iterator[range]:
        start = characters = 0
        for at, (first, second) in enumerate(self.pairs, 1):
            characters += len(first) + len(second or "")
            if at - start == _MOST_TEXTS or characters >= _MOST_CHARACTERS or at == len(self):
                yield range(start, at)
                start, characters = at, 0

    def _by_character(self, text: str) -> tuple[list[int], list[Span]]:
        ids = {character: self.tokenizer.ids(character) for character in set(text)}
        spans = [(at, at + 1) for at, character in enumerate(text) for _ in ids[character]]
        return [token for character in text for token in ids[character]], spans

    def _ids(self, text: str) -> list[int]:
        return (
            self._by_character(text)[0] if self.config["by_character"] else self.tokenizer.ids(text)
        )

    def _row(self, at: int) -> Row:
        parts = [self._ids(text) for text in self.pairs[at] if text is not None]
        (template, room), strategy = self._template(len(parts) > 1), self.config["truncation"]
        counts: Any = [room]
        if len(parts) > 1:
            counts = cutting.shares(
                len(parts[0]), len(parts[1]), room, strategy, self.favours_longer
            )
        if counts is None:
            raise refuse(
                f"Row {at} does not fit: `truncation` is {strategy!r}, and its other text alone "
                f"fills the {room} tokens that there is room for."
            )
        side = self.config["truncation_side"]
        row = template.filled(*map(cutting.cut, parts, counts, [side] * len(parts)))
        if not row.ids:
            raise refuse(f"Row {at} has no token, and the network needs at least one.")
        self.token_count += len(row.ids)
        return row

    def batches(self, keep: Callable[[Arrays], Arrays]) -> Iterator[Batch]:
        for chunk in self._chunks():
            found = {at: keep(own) for at, own in self.network.outputs(list(map(self._row, chunk)))}
            rows = [found.pop(at) for at in range(len(chunk))]
            # An output for each token has rows of several lengths.
            step = len(rows) if len({tuple(a.shape for a in row) for row in rows}) == 1 else 1
            for at in range(0, len(rows), step):
                stacks = [np.stack(parts) for parts in zip(*rows[at : at + step], strict=True)]
                yield Batch((step,), stacks, first_row=chunk.start + at)

    def _tokens(self, at: int) -> tuple[list[int], list[Span]]:
        text, second = self.pairs[at]
        if second is not None:
            raise refuse(f"Row {at} is a pair. Entities are found in single texts.")
        return (self._by_character if self.config["by_character"] else self.tokenizer.tokens)(text)

    def by_token(
        self, keep: Callable[[Arrays], np.ndarray]
    ) -> Iterator[tuple[str, list[Span], np.ndarray]]:
        """Each text, the places of all its tokens, and what `keep` makes of their outputs."""
        template, room = self._template(False)
        for chunk in self._chunks():
            tokens = [self._tokens(at) for at in chunk]
            windows = [
                (at, window)
                for at, (ids, _) in enumerate(tokens)
                for window in (cutting.windows(len(ids), room) if ids else ())
            ]
            rows = [template.filled(tokens[at][0][window.read]) for at, window in windows]
            found = {place: keep(outputs) for place, outputs in self.network.outputs(rows)}
            parts: list[list[np.ndarray]] = [[] for _ in chunk]
            for place, (at, window) in enumerate(windows):
                parts[at].append(found[place][template.start :][window.kept])
            for at, (_, spans), own in zip(chunk, tokens, parts, strict=True):
                yield self.pairs[at][0], spans, np.concatenate(own or [np.zeros(0)])
