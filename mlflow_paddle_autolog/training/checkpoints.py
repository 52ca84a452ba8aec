"""Decides under which names a checkpoint is kept, and writes those that no front end does."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..delivery.client import WriteFiles
from ..runs.scalars import to_number
from ..split_tensors import REASON
from .best import Judge
from .context import Context
from .events import Metrics
from .outcomes import Outcome, note

if TYPE_CHECKING:
    from ..model.state import TrainState

FOLDER = "checkpoints"
BEST, LATEST = "best", "latest"
# Beside each checkpoint, so that listing them downloads no weights.
POSITION_FILE = "position.json"

# "periodic": it is the front end's newest, and is the best if its score says so.
# "best": it was saved only because of its score.
# "last": the newest, where the best is saved apart. It stands in for that until there is one.
# "unjudged": the newest, of a front end that has no best. It is the latest, unless a user's monitor
# scores it.
Kind = Literal["periodic", "best", "last", "unjudged"]


class Checkpointer:
    """It saves the `state` itself if it is given one, and else takes the front end's."""

    def __init__(self, context: Context, judge: Judge, state: "TrainState | None") -> None:
        self._context, self._judge, self._state = context, judge, state
        self._options = options = context.options
        self.wants_best = options.checkpoint and options.checkpoint_save_best_only
        self.saves_best = bool(state) and self.wants_best
        self.saves_last = bool(state) and options.checkpoint_save_last
        self._is_on = bool(state) and (options.checkpoint or options.checkpoint_save_last)
        self.has_had_a_turn = self._keeps_latest = False

    def save(self, metrics: Metrics, step: int, at: int, *, is_turn: bool) -> None:
        """`is_turn` says that `checkpoint_save_freq` asks for one now. The best needs no turn."""
        self.has_had_a_turn |= is_turn
        if not (self._state and self._is_on):
            return
        score = to_number(metrics.get(self._judge.rule.monitor))
        is_best = self.saves_best and self._judge.best == (at, score)
        is_due = is_turn and (self.saves_last or not self.saves_best)
        if not (is_best or is_due):
            return
        from ..model import checkpoint_file

        state, weights_only = self._state, self._options.checkpoint_save_weights_only
        if state.is_split():
            self._refuse(f"the weights are {REASON}")
        elif not weights_only and state.has_split_optimizer():
            advice = "checkpoint_save_weights_only=True leaves it out"
            self._refuse(f"the optimizer is {REASON}. {advice}")
        else:
            position = {"epoch": self._context.counter.epoch, "global_step": step, "score": score}

            def write(to: Path) -> None:
                checkpoint_file.write(to / checkpoint_file.FILE_NAME, state, position, weights_only)

            names = self._periodic_names(position) if is_turn else []
            if LATEST in names and (key := state.diverged_weight()):
                names.remove(LATEST)
                self._context.warn(
                    f"{FOLDER}/{LATEST} is not replaced by weights that are not finite, as {key!r} "
                    "is.",
                    topic=LATEST,
                )
            self._log(names, write, position, may_be_best=is_best)

    def _refuse(self, reason: str) -> None:
        self._context.warn(f"No checkpoint is saved: {reason}.", topic="split state")

    def copy(self, write: WriteFiles, step: int, kind: Kind) -> None:
        """Take one that the front end has saved."""
        options, judge = self._options, self._judge
        score, record = judge.scores.get(step), judge.checkpoint_score
        position = {"epoch": None, "global_step": step, "score": score}
        names = [] if kind == "best" else self._periodic_names(position)
        wants_best = options.checkpoint and (options.checkpoint_save_best_only or kind == "best")
        if wants_best and kind in ("periodic", "unjudged"):
            is_judged = kind == "periodic" or "checkpoint_monitor" in options.given()
            kind = "periodic" if is_judged and score is not None else "unjudged"
            self._keeps_latest |= kind == "unjudged"  # from then on, or it would be a stale one
            names = [LATEST] if self._keeps_latest else names
        elif wants_best and kind == "last" and record is None:
            names.append(BEST)
        elif wants_best and kind == "best" and score and judge.rule.prefers(record, score):
            self._context.warn(
                f"{FOLDER}/{BEST} stays as it is for now: an earlier training in the run reached "
                f"{record:g}, and this one's best is {score:g}.",
                topic=BEST,
            )
        self._log(names, write, position, may_be_best=wants_best and kind in ("periodic", "best"))

    def _periodic_names(self, position: Metrics) -> list[str]:
        options, epoch = self._options, position["epoch"]
        is_by_epoch = epoch is not None and options.checkpoint_save_freq == "epoch"
        numbered = f"epoch_{epoch}" if is_by_epoch else f"global_step_{position['global_step']}"
        keeps_all = options.checkpoint and not options.checkpoint_save_best_only
        return [numbered] * keeps_all + [LATEST] * options.checkpoint_save_last

    def _log(
        self, names: list[str], write: WriteFiles, position: Metrics, *, may_be_best: bool
    ) -> None:
        def write_all(folder: Path) -> None:
            write(folder)
            (folder / POSITION_FILE).write_text(json.dumps(position), encoding="utf-8")

        recording, score = self._context.recording, position["score"]
        is_best = may_be_best and self._judge.beats_checkpoint(score)
        for name in [BEST] * is_best + names:
            note(Outcome.CHECKPOINT)
            is_numbered = name[-1].isdigit()
            stamp = None if is_numbered else recording.run.position.next_stamp(recording.now())
            recording.log_checkpoint(f"{FOLDER}/{name}", write_all, stamp)
            if name == BEST and is_best:
                self._judge.note_checkpoint(score)
                recording.save_position()
