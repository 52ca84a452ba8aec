"""Works out how training cut and padded its texts."""

from collections import Counter
from dataclasses import dataclass, field

from ..serving.text.tokenizer import Template
from ..upstream.tokenizer_calls import NO_LIMIT, Calls, Style
from .token_batches import TokenBatches

_SHORTEST_CUT, _FEWEST_CUT_ROWS = 8, 4
_ROUND_LENGTH = 32  # the longest text is seldom a multiple of it by chance
_COLLATORS_MULTIPLE = 8
_FEWEST_TEXTS = 32  # of a training whose batches were not seen


@dataclass
class TrainedText:
    rows: set[tuple[int, ...]] = field(default_factory=set)  # without their padding
    widths: set[int] = field(default_factory=set)
    pad_side: str | None = None
    fixed_width: int = 0  # if every batch was padded to it, though its texts needed less

    @classmethod
    def of(cls, tokens: TokenBatches | None, pad_value: int | None) -> "TrainedText":
        found, sides, has_spare = cls(), Counter[str](), False
        for ids, mask in tokens.batches if tokens else ():
            mask = ids != (-1 if pad_value is None else pad_value) if mask is None else mask
            starts, ends = mask.argmax(axis=1), ids.shape[1] - mask[:, ::-1].argmax(axis=1)
            found.rows.update(
                tuple(r[a:b].tolist()) for r, a, b in zip(ids, starts, ends, strict=True)
            )
            sides.update(left=int((starts > 0).sum()), right=int((ends < ids.shape[1]).sum()))
            has_spare |= bool((ends - starts < ids.shape[1]).all())
        found.pad_side = sides.most_common(1)[0][0] if sides.total() else None
        found.widths = tokens.widths if tokens else set()
        # Where many texts are cut, every batch is as wide as that without any such setting.
        found.fixed_width = max(found.widths) if has_spare and len(found.widths) == 1 else 0
        return found

    @property
    def longest(self) -> int:
        return max(map(len, self.rows), default=0)

    def _piles_up(self) -> bool:
        """Whether so many rows have the greatest length that they must have been cut to it."""
        counts, longest = Counter(map(len, self.rows)), self.longest
        if longest < _SHORTEST_CUT or max(self.widths) - longest >= _COLLATORS_MULTIPLE:
            return False
        usual = max(counts[longest - less] for less in range(1, 5))
        is_pile = counts[longest] >= max(_FEWEST_CUT_ROWS, 3 * usual)
        return is_pile or longest % _ROUND_LENGTH == 0

    def _scripts_style(self, calls: Calls, template: Template) -> Style | None:
        """The tokenizer may have served other trainings too, or an evaluation, or a trial."""
        (first, _), (last, _), longest = template.slots[0], template.slots[-1], self.longest
        has_special_tokens = any(row[0] == first or row[-1] == last for row in self.rows)
        may_be_bare = not template.size or (self.rows and not has_special_tokens)
        count = len(self.rows) or max(_FEWEST_TEXTS, *(use.texts for use in calls.values()), 0)
        fitting = [
            style
            for style, use in calls.items()
            if 2 * use.texts >= count and style.length >= longest
            if style.has_special_tokens or may_be_bare
        ]
        exact = [style for style in fitting if style.length == longest]
        return next(reversed(exact or fitting), None)

    def style(self, calls: Calls, template: Template) -> Style:
        """By the script's calls of its tokenizer, or failing those by the batches."""
        is_piled_up, longest = self._piles_up(), self.longest
        if style := self._scripts_style(calls, template):
            is_sliced = is_piled_up and style.length == NO_LIMIT and calls[style].longest > longest
            style = style._replace(length=longest) if is_sliced else style
            return style._replace(width=style.width or self.fixed_width)
        length = self.fixed_width or (longest if is_piled_up else NO_LIMIT)
        return Style(length, width=length if self.widths == {length} else 0)

    def _pair_count(self, single: Template, pair: Template | None) -> int | None:
        """How many rows have the special tokens that only a pair has. None if there are none."""
        own = [Counter(token for token, _ in each.slots) for each in (pair or single, single)]
        marks = {token: own[0][token] for token in own[0] - own[1] if token is not None}
        found = sum(all(row.count(k) >= n for k, n in marks.items()) for row in self.rows)
        return found if marks and self.rows else None

    def are_pairs(self, single: Template, pair: Template | None) -> bool:
        return 2 * (self._pair_count(single, pair) or 0) > len(self.rows)

    def are_single(self, single: Template, pair: Template | None) -> bool:
        return self._pair_count(single, pair) == 0
