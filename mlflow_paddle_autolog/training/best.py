"""Judges which evaluation is the best, of a training and of its run. Nothing else does."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

Scores = Mapping[str, float]

# For evaluations that lack the default monitor: the words that tell which way is better.
_WORD = r"(?i)(^|[_/.-])({})($|[_/.-])"
_ERROR = _WORD.format(r"\w*loss|err(or)?|mae|r?mse|mape|[cw]er|fid|ppl|perplexity")
_SCORE = _WORD.format(r"acc(uracy)?|top_?1|f1|auc|auroc|m?ap|m?iou|dice|hmean|bleu|psnr|r2")
_SCORES_KEPT = 64  # a checkpoint may be written long after its evaluation


class Rule(NamedTuple):
    monitor: str  # a metric's key
    mode: str  # "min" or "max"

    def __str__(self) -> str:
        return f"{self.monitor} ({self.mode})"

    def prefers(self, score: float | None, other: float | None) -> bool:
        """NaN and infinity are never better, and nor is a tie."""
        if score is None or not math.isfinite(score):
            return False
        return other is None or (score < other if self.mode == "min" else score > other)


class Best(NamedTuple):
    at: int  # the epoch if the training has epochs, else the step
    score: float


class Verdict(NamedTuple):
    is_best: bool = False  # of this training
    is_new: bool = False  # it has become so with this part of the evaluation
    for_run: Scores | None = None  # if it is the run's best too, the scores that are news of it


def _rule_by_names(keys: Collection[str]) -> Rule | None:
    """A score before an error, and never one of the training data. `top1_error` is an error."""
    keys = [key for key in keys if not key.startswith("eval_train")]
    errors = [key for key in keys if re.search(_ERROR, key)]
    scores = [Rule(key, "max") for key in keys if re.search(_SCORE, key) and key not in errors]
    return next(iter(scores + [Rule(key, "min") for key in errors]), None)


class Judge:
    """`records` are the run's best scores, which all its trainings share and this one updates.

    The run's best checkpoint has a record of its own, since not every evaluation is saved.
    """

    def __init__(self, rule: Rule, records: dict[str, float], *, may_guess: bool = False) -> None:
        self.rule, self._default, self._records = rule, rule, records
        self._may_guess = may_guess and str(rule) not in records
        self._guessed: set[str] = set()
        self.best: Best | None = None
        self.scores: dict[int, float] = {}  # the latest, by their places
        self._at: int | None = None  # of the evaluation in hand, which may come in parts
        self._parts: dict[str, float] = {}
        self._verdict = Verdict()
        self._is_told = False

    def judge(
        self,
        at: int,
        scores: Scores,
        *,
        told: float | None = None,
        may_win: Callable[[], bool] = lambda: True,
    ) -> Verdict:
        """Take an evaluation, or a further part of it. `may_win` is asked only if it would.

        A front end that chooses for itself passes its score as `told`. Whatever may win is then
        the training's best, and a tie goes to the later one.
        """
        if at != self._at or not scores.keys().isdisjoint(self._parts):
            self._at, self._parts, self._verdict = at, {}, Verdict()
        self._parts |= scores
        if self._may_guess and (rule := self._guess()) != self.rule:
            self.rule, self.best, self.scores, self._verdict = rule, None, {}, Verdict()
        if self._verdict.is_best:
            return Verdict(True, False, None if self._verdict.for_run is None else scores)
        self._is_told |= told is not None
        if (score := self._parts.get(self.rule.monitor) if told is None else told) is None:
            return Verdict()
        self.scores[at] = score
        if len(self.scores) > _SCORES_KEPT:
            del self.scores[next(iter(self.scores))]
        rival = self.best.score if self.best and told is None else None
        if self.rule.prefers(score, rival) and may_win():
            self.best, leads = Best(at, score), self._beats(str(self.rule), score)
            self._verdict = Verdict(True, True, dict(self._parts) if leads else None)
            if leads:
                self._records[str(self.rule)] = score
        return self._verdict

    def close(self) -> None:
        """The weights have changed, so what comes next is no part of the last evaluation."""
        self._at = None

    def _guess(self) -> Rule:
        """A guess yields to the default, and to another if its key came once, as a baseline's."""
        if self._default.monitor in self._parts:
            self._may_guess = False
            return self._default
        if self.rule.monitor in self._parts or len(self.scores) > 1:
            return self.rule
        rule = _rule_by_names([key for key in self._parts if key not in self._guessed]) or self.rule
        self._guessed.add(rule.monitor)
        return rule

    def _beats(self, name: str, score: float | None) -> bool:
        record = self._records.get(name)
        is_tie = score is not None and score == record
        return self.rule.prefers(score, record) or (self._is_told and is_tie)

    @property
    def better_in_run(self) -> float | None:
        """The score of another training of the run, if that beats this one's best."""
        record = self._records.get(str(self.rule))
        return record if self.rule.prefers(record, self.best and self.best.score) else None

    @property
    def checkpoint_score(self) -> float | None:
        """That of the run's best checkpoint."""
        return self._records.get(self.rule.monitor)

    def beats_checkpoint(self, score: float | None) -> bool:
        return self._beats(self.rule.monitor, score)

    def note_checkpoint(self, score: float) -> None:
        """The run's best checkpoint now has this score."""
        self._records[self.rule.monitor] = score
