"""Follows the monitored metric, for checkpoints and for the best weights."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..flavor import checkpoint_file
from ..flavor.state import Trainee
from ..options import Options
from . import keys, tags, values
from .recorder import Recorder

FOLDER = "checkpoints"
BEST = "best"


def log_checkpoint(recorder: Recorder, name: str, write: Callable[[Path], Any]) -> None:
    is_numbered = name[-1].isdigit()
    recorder.client.log_files(
        f"{FOLDER}/{name}", write, transient=True, newest_wins=not is_numbered
    )


class Checkpointer:
    def __init__(
        self, recorder: Recorder, trainee: Trainee, options: Options | None = None
    ) -> None:
        self._recorder = recorder
        self._trainee = trainee
        self._options = options = options or recorder.options
        self.monitor = keys.clean(options.checkpoint_monitor)
        self._saves_best = options.checkpoint and options.checkpoint_save_best_only
        self._keeps_best = options.model_weights == "best"
        self.wants_scores = self._saves_best or self._keeps_best
        every, is_on = options.checkpoint_save_freq, options.checkpoint or self._keeps_best
        self._every = every if is_on and not isinstance(every, str) else 0
        self._keys_seen: set[str] = set()
        self._judged_by_step = False
        self._best_score = math.nan
        self.best_weights: dict[str, Any] | None = None
        self.best_at: int | None = None  # the epoch if there are epochs, else the step

    def is_due(self, steps_done: int) -> bool:
        return self._every > 0 and steps_done > 0 and steps_done % self._every == 0

    def judges_at_once(self, metrics: Mapping[str, Any]) -> bool:
        """Where a loop has no epochs, the monitor's arrival marks the end of one."""
        by_epoch = self._options.checkpoint_save_freq == "epoch"
        return self.wants_scores and by_epoch and self.monitor in metrics

    def after_step(self, metrics: Mapping[str, Any], steps_done: int, epoch: int | None) -> None:
        with self._recorder.guard("a checkpoint"):
            self._judged_by_step |= self._judge(metrics, steps_done, epoch)
            if self._options.checkpoint and not self._saves_best:
                self._save(f"global_step_{steps_done}", steps_done, epoch)

    def after_epoch(self, metrics: Mapping[str, Any], steps_done: int, epoch: int | None) -> None:
        """Also for an evaluation, where training has no epochs."""
        with self._recorder.guard("a checkpoint"):
            if not self._judged_by_step:
                self._judge(metrics, steps_done, epoch)
            options = self._options
            if (
                options.checkpoint
                and not self._saves_best
                and options.checkpoint_save_freq == "epoch"
            ):
                name = f"global_step_{steps_done}" if epoch is None else f"epoch_{epoch}"
                self._save(name, steps_done, epoch)

    def _beats(self, score: float, best: float) -> bool:
        is_better = score < best if self._options.checkpoint_mode == "min" else score > best
        return math.isfinite(score) and (is_better or math.isnan(best))

    def describes_model(self, metrics: Mapping[str, Any]) -> bool:
        """Ask before these are judged. The best weights must not be found by a later score."""
        if not self._keeps_best:
            return True
        score = values.to_number(
            self._recorder.state.metric_keys.applied_to(metrics).get(self.monitor)
        )
        return score is not None and self._beats(score, self._best_score)

    def _judge(self, metrics: Mapping[str, Any], steps_done: int, epoch: int | None) -> bool:
        if not self.wants_scores:
            return False
        by_key = self._recorder.state.metric_keys.applied_to(metrics)
        self._keys_seen.update(by_key)
        if (score := values.to_number(by_key.get(self.monitor))) is None:
            return False
        if self._beats(score, self._best_score):
            self._best_score, at = score, steps_done if epoch is None else epoch
            self._recorder.set_tags({tags.BEST: at})
            if self._keeps_best:
                self.best_weights = None  # freed before its successor is copied
                self.best_weights, self.best_at = self._trainee.copy_weights(), at
        # The run's best, not this training's: a resumed run must not replace it with worse.
        saved = self._recorder.state.best_scores
        if self._saves_best and self._beats(score, saved.get(self.monitor, math.nan)):
            self._save(BEST, steps_done, epoch, score)
            saved[self.monitor] = score
            self._recorder.save_position()
        return True

    def _save(
        self, name: str, steps_done: int, epoch: int | None, score: float | None = None
    ) -> None:
        position = {"epoch": epoch, "global_step": steps_done, "score": score}
        weights_only = self._options.checkpoint_save_weights_only
        log_checkpoint(
            self._recorder,
            name,
            lambda folder: checkpoint_file.write(
                folder / checkpoint_file.FILE_NAME, self._trainee, position, weights_only
            ),
        )

    def conclude(self) -> None:
        """Say so if the weights that are about to be logged are not the best there are."""
        self.warn_if_monitor_is_missing()
        earlier = self._recorder.state.best_scores.get(self.monitor, math.nan)
        if self._keeps_best and self._beats(earlier, self._best_score):
            self._recorder.reporter.warn(
                f"The logged model has this training's best {self.monitor}, {self._best_score:g}. "
                f"An earlier one in the run reached {earlier:g}: load_checkpoint restores that."
            )

    def warn_if_monitor_is_missing(self) -> None:
        if self.wants_scores and self.monitor not in self._keys_seen:
            there_are = ", ".join(sorted(self._keys_seen | self._recorder.logged_keys)) or "none"
            self._recorder.reporter.warn(
                f"checkpoint_monitor {self.monitor!r} is not among the metrics, so no weights are "
                f"chosen as the best. The keys are: {there_are}.",
                topic="monitor",
            )
