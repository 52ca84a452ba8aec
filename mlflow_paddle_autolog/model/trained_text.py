"""Works out how training cut and padded its texts."""

from collections import Counter
from dataclasses import dataclass, field

from ..serving.text.tokenizer import Template
from .token_batches import Cut, TokenBatches, TokenizerCalls

_SHORTEST_CUT, _FEWEST_CUT_ROWS = 8, 4
_ROUND_LENGTH = 32  # the longest text is seldom a multiple of it by chance
_COLLATORS_MULTIPLE = 8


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

    def cut(self, calls: TokenizerCalls) -> Cut | None:
        """None if nothing shows that a text was cut, or would have been."""
        if not self.rows:
            return None
        # The tokenizer may have cut other texts elsewhere, such as those to evaluate on.
        if possible := [each for each in calls.cuts if each.length >= self.longest]:
            return min(possible, key=lambda each: (each.length, -calls.cuts[each]))
        if self.fixed_width:
            return Cut(self.fixed_width)
        is_seen_whole = calls.texts >= len(self.rows) and not calls.leaves_out_special_tokens
        return Cut(self.longest) if self._piles_up() and not is_seen_whole else None

    def lack_special_tokens(self, template: Template) -> bool:
        (first, _), (last, _) = template.slots[0], template.slots[-1]
        return bool(self.rows) and not any(row[0] == first or row[-1] == last for row in self.rows)

    def are_pairs(self, single: Template, pair: Template | None) -> bool:
        """Whether most rows have the special tokens that only a pair has."""
        own = [Counter(token for token, _ in each.slots) for each in (pair or single, single)]
        marks = {token: own[0][token] for token in own[0] - own[1] if token is not None}
        found = sum(all(row.count(k) >= n for k, n in marks.items()) for row in self.rows)
        return bool(marks) and 2 * found > len(self.rows)
