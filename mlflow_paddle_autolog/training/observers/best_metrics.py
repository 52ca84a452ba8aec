"""`best/…`: the metrics of the run's best evaluation, so that runs can be sorted by them."""

import math
import re
from typing import TYPE_CHECKING

from ...options import Options
from ...runs import tags
from ...runs.meanings import SUMMARY
from ...runs.scalars import to_number
from ..best import Best
from ..events import Evaluated

if TYPE_CHECKING:
    from ..core import Training

# For evaluations that lack the default monitor: the words that tell which way is better.
_WORD = r"(?i)(^|[_/.-])({})($|[_/.-])"
_ERROR = re.compile(_WORD.format(r"\w*loss|err(or)?|mae|r?mse|mape|[cw]er|fid|ppl|perplexity"))
_SCORE = re.compile(
    _WORD.format(r"acc(uracy)?|top_?1|f1|auc|auroc|m?ap|m?iou|dice|hmean|bleu|psnr|r2")
)
# They describe the pass over the data, and not the network.
_NO_SCORE = re.compile(r"eval_(step|batch_size|(.*_)?(runtime|per_second|fps))")


def _guess(keys: list[str]) -> tuple[str, str] | None:
    """A score before an error, and never one of the training data. `top1_error` is an error."""
    keys = [key for key in keys if not key.startswith("eval_train")]
    scores = [(key, "max") for key in keys if _SCORE.search(key) and not _ERROR.search(key)]
    return next(iter(scores + [(key, "min") for key in keys if _ERROR.search(key)]), None)


class BestMetrics:
    def __init__(self, training: "Training") -> None:
        self._training = training
        self._at: int | None = None  # of the evaluation in hand, which may come in parts
        self._scores: dict[str, float] = {}
        self._is_best = False
        self.begin(training.options, has_network=False)
        training.subscribe(Evaluated, self._judge, "the metrics under best/")

    def begin(self, options: Options, *, has_network: bool) -> None:
        self._rule = Best(options.checkpoint_monitor, options.checkpoint_mode)
        self._may_guess = "checkpoint_monitor" not in options.given()
        self._has_network = has_network

    def _judge(self, event: Evaluated) -> None:
        training = self._training
        keyed = training.recording.run.metric_keys.applied_to(event.scores)
        numbers = ((k, to_number(v)) for k, v in keyed.items() if not _NO_SCORE.fullmatch(k))
        scores = {key: number for key, number in numbers if number is not None}
        if event.at != self._at or not scores.keys().isdisjoint(self._scores):
            self._at, self._scores, self._is_best = event.at, {}, False
        self._scores |= scores
        if not self._is_best and self._leads_the_run(event.best_score):
            self._is_best, scores = True, {**self._scores, training.axis: float(event.at)}
        if self._is_best:
            # Without the network, nothing says that the model is from these evaluations.
            model = training.models.expected if self._has_network else None
            named = {f"best/{key}": value for key, value in scores.items()}
            training.metrics.log_aside(named, event.at, SUMMARY, model)

    def _leads_the_run(self, front_ends_score: float | None) -> bool:
        """Earlier trainings of the run count too, also those of another process."""
        recording, rule = self._training.recording, self._rule
        needs_guess = self._may_guess and rule.monitor not in self._scores
        if needs_guess and (guess := _guess([*self._scores])):
            rule.monitor, rule.mode = guess
        self._may_guess &= rule.monitor not in self._scores
        name, best_scores = f"{rule.monitor} ({rule.mode})", recording.run.position.best_scores
        rule.score = best_scores.get(name, math.nan)
        score = rule.score_in(self._scores) if front_ends_score is None else front_ends_score
        if score is None or not (rule.is_beaten_by(score) or front_ends_score == rule.score):
            return False
        best_scores[name] = score
        if recording.run.copy.tags.get(tags.BEST_BY) != name:
            recording.set_tags({tags.BEST_BY: name})
        recording.save_position()
        return True
