"""Carries out the judge's verdicts: `best/…`, the checkpoints, and the model's weights."""

import re
from typing import TYPE_CHECKING, Literal

from ..runs import keys, tags
from ..runs.scalars import to_number
from ..runs.tags import SUMMARY
from .best import Judge, Rule, Scores, Verdict
from .checkpoints import BEST, FOLDER, LATEST, Checkpointer
from .context import Context
from .events import Metrics
from .models import ModelLog

if TYPE_CHECKING:
    from .network import TrainedNetwork

# Which weights an evaluation is of:
# "present": the network's own, which the front end may end with.
# "unsaved": the network's own, which the front end will not keep.
# "other": not the network's, such as their moving average.
# "earlier": the best ones from before the front end resumed.
Whose = Literal["present", "unsaved", "other", "earlier"]

# They describe the pass over the data, and not the network.
_NO_SCORE = re.compile(r"eval_(step|batch_size|(.*_)?(runtime|per_second|fps))")


class Selection:
    def __init__(
        self,
        context: Context,
        models: ModelLog,
        network: "TrainedNetwork | None" = None,
        rule: Rule | None = None,
        *,
        ends_with_best: bool = False,
        saves_checkpoints: bool = True,
    ) -> None:
        """`rule` is the front end's own. It applies unless the user has chosen a monitor."""
        self._context, self._models, self._network = context, models, network
        options, records = context.options, context.recording.run.position.best_scores
        self._rule = rule = rule and Rule(keys.clean(rule.monitor), rule.mode)
        is_chosen, has_mode = (f"checkpoint_{n}" in options.given() for n in ("monitor", "mode"))
        chosen = Rule(keys.clean(options.checkpoint_monitor), options.checkpoint_mode)
        is_other = rule and is_chosen and (has_mode or chosen.monitor != rule.monitor)
        in_force = chosen if is_other or rule is None else rule
        self._judge = Judge(in_force, records, may_guess=not (is_chosen or rule))
        state = network.state if network else None
        self._keeps_best = bool(state and options.model_weights == "best" and not state.is_sliced())
        self.checkpoints = Checkpointer(context, self._judge, state if saves_checkpoints else None)
        # Whose best the model gets. A front end's own rule may not be the one in force.
        self._chooser = self._judge if self._keeps_best or ends_with_best else None
        if rule and rule != in_force and ends_with_best and not self._keeps_best:
            self._chooser = Judge(rule, {})
        self._needs_best = self._keeps_best or self.checkpoints.saves_best
        self._copies_best = not saves_checkpoints and self.checkpoints.wants_best
        self._needs_monitor = self._needs_best or (self._copies_best and is_chosen)
        is_wanted = self._needs_monitor or self.checkpoints.saves_last
        frequency = options.checkpoint_save_freq
        self._by_epoch = frequency == "epoch"
        self._follows_training = is_wanted  # whose metrics may be tensors that are yet to be read
        self.every = int(frequency) * (is_wanted or options.checkpoint) if not self._by_epoch else 0
        self._has_judged_steps = False
        self._last_saved_at: int | None = None
        self._earlier_at: int | None = None  # of the best from before a resume
        self.knows_earlier_place = True
        self._keys_seen: set[str] = set()

    @property
    def chosen_at(self) -> int | None:
        """Where the model's weights are from, if they are the best by any rule."""
        return self._chooser.best.at if self._chooser and self._chooser.best else None

    @property
    def candidates(self) -> set[int]:
        """The evaluations whose weights the model may yet get."""
        return {at for at in (self._last_saved_at, self.chosen_at) if at is not None}

    def _by_key(self, metrics: Metrics) -> Metrics:
        return self._context.recording.run.metric_keys.applied_to(metrics)

    def judge_evaluation(
        self, scores: Metrics, at: int, whose: Whose, told: float | None
    ) -> tuple[Verdict, bool]:
        """Returns the verdict, and whether the scores are of weights that the model is to get."""
        numbers = ((k, to_number(v)) for k, v in self._by_key(scores).items())
        found = {k: n for k, n in numbers if n is not None and not _NO_SCORE.fullmatch(k)}
        self._keys_seen.update(found)
        if whose == "present":
            self._last_saved_at = at
        elif whose == "earlier":
            self._earlier_at = at
        may_win = whose != "unsaved" or self._keeps_best
        is_rival = whose != "earlier" or self._rule == self._judge.rule
        verdict = self._hear(found, at, told, may_win, whose) if is_rival else Verdict()
        chooser = self._chooser
        if chooser and chooser is not self._judge:
            return verdict, chooser.judge(at, found, may_win=lambda: may_win).is_best
        return verdict, verdict.is_best if chooser else whose == "present"

    def judge_training(self, metrics: Metrics, at: int) -> tuple[Verdict, bool]:
        """As `judge_evaluation`, for an epoch's training metrics, which may have the monitor."""
        verdict = Verdict() if self._has_judged_steps else self._hear_monitor(metrics, at)
        return verdict, self._chooser is None or (self._chooser is self._judge and verdict.is_best)

    def _hear_monitor(self, metrics: Metrics, at: int) -> Verdict:
        monitor, keyed = self._judge.rule.monitor, self._by_key(metrics)
        self._keys_seen.update(keyed)
        if not self._follows_training or (score := to_number(keyed.get(monitor))) is None:
            return Verdict()
        return self._hear({monitor: score}, at, None, True, "present")

    def _hear(
        self, scores: Scores, at: int, told: float | None, may_win: bool, whose: Whose
    ) -> Verdict:
        network = self._network if self._needs_best and whose != "earlier" else None
        verdict = self._judge.judge(
            at,
            scores,
            told=told,
            # An accuracy, say, can be finite when the weights are not.
            may_win=lambda: may_win and not (network and network.state.diverged_weight()),
        )
        if network and verdict.is_new and self._keeps_best:
            network.keep_as_best(at)
        return verdict

    def publish(self, verdict: Verdict, at: int) -> None:
        """Call it once the judged metrics are logged."""
        context, recording = self._context, self._context.recording
        if verdict.is_best and self._network and self._network.best:
            self._network.note_best_points()
        if verdict.for_run is None:
            return
        if verdict.is_new:
            if recording.run.copy.tags.get(tags.BEST_BY) != (name := str(self._judge.rule)):
                recording.set_tags({tags.BEST_BY: name})
            recording.save_position()
        place = self._place(at, "") if verdict.is_new else {}
        named = {f"best/{key}": value for key, value in {**verdict.for_run, **place}.items()}
        # Without the network, nothing says that the model is from these evaluations.
        model = self._models.expected if self._network and at != self._earlier_at else None
        points = context.metrics.log_aside(named, at, SUMMARY, model)
        if self._network:
            self._models.hold(points)

    def _place(self, at: int, prefix: str) -> dict[str, float]:
        is_known = self.knows_earlier_place or at != self._earlier_at
        return {prefix + self._context.counter.axis: at} if is_known else {}

    def after_step(self, metrics: Metrics, step: int, *, moves_on: bool = True) -> None:
        """Where a loop has no epochs, the monitor's arrival marks the end of one."""
        is_due = moves_on and self.every > 0 and step > 0 and step % self.every == 0
        has_monitor = self._follows_training and self._judge.rule.monitor in metrics
        if is_due or (has_monitor and self._by_epoch):
            counter = self._context.counter
            with self._context.guard("a checkpoint"):
                at = step if counter.epoch is None else counter.epoch
                self.publish(self._hear_monitor(metrics, at), at)
                if counter.epoch is not None and has_monitor:
                    self._has_judged_steps = True
                    self._judge.close()
                self.checkpoints.save(self._by_key(metrics), step, at, is_turn=True)

    def after_epoch(self, metrics: Metrics, step: int, at: int) -> None:
        """It is also for an evaluation, where training has no epochs."""
        with self._context.guard("a checkpoint"):
            self.checkpoints.save(self._by_key(metrics), step, at, is_turn=self._by_epoch)

    def summary(self, at: int) -> tuple[dict[str, float], bool]:
        """The best by a front end's names, and whether the model, from `at`, may be given it."""
        best = self._judge.best
        if self._rule is None or best is None or self._judge.better_in_run is not None:
            return {}, False
        named = {"best_value": best.score, **self._place(best.at, "best_")}
        return named, best.at == at or best.at != self._earlier_at

    def warn_if_monitor_is_missing(self, *, may_come_by_step: bool = False) -> None:
        monitor = self._judge.rule.monitor
        is_due = self._needs_monitor and not (may_come_by_step and monitor.endswith("_step"))
        if is_due and monitor not in self._keys_seen:
            there_are = ", ".join(sorted(self._keys_seen.union(self._context.metrics.latest)))
            self._context.warn(
                f"checkpoint_monitor {monitor!r} is not among the metrics, so no weights are "
                f"chosen as the best. The keys are: {there_are or 'none'}.",
                topic="monitor",
            )

    def warn_if_best_is_missed(self) -> None:
        """For when a model is logged, or training ends."""
        self._context.metrics.flush()
        self.warn_if_monitor_is_missing()
        judge, warn = self._judge, self._context.warn
        if self.checkpoints.saves_last and self._by_epoch and not self.checkpoints.has_had_a_turn:
            warn(
                f"{FOLDER}/{LATEST} is saved after each epoch or evaluation, and there was none. "
                "Set checkpoint_save_freq to a number of steps."
            )
        best, saved = judge.best, judge.checkpoint_score
        is_own = self._copies_best and best and best.at != self._earlier_at and saved is not None
        if best and is_own and judge.rule.prefers(best.score, saved):
            warn(f"{FOLDER}/{BEST} is the best that was saved. Step {best.at} scored better.")
        if self._keeps_best and judge.best and (better := judge.better_in_run) is not None:
            advice = ": load_checkpoint restores that" * (judge.checkpoint_score == better)
            warn(
                f"The logged model has this training's best {judge.rule.monitor}, "
                f"{judge.best.score:g}. An earlier one in the run reached {better:g}{advice}."
            )
