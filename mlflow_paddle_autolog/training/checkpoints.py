"""Follows the monitored metric, for checkpoints and for the best weights."""

import json
import math
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..delivery.client import WriteFiles
from ..internals.paddle_core import is_sliced
from ..model import checkpoint_file
from ..model.state import TrainState
from ..options import Options
from ..runs import tags
from ..runs.recording import Recording
from ..split_tensors import REASON
from . import ranks
from .best import Best
from .events import Metrics
from .outcomes import Outcome, note

FOLDER = "checkpoints"
BEST, LATEST = "best", "latest"
# Beside each checkpoint, so that listing them downloads no weights.
POSITION_FILE = "position.json"


class Checkpointer:
    """With `is_own=False` the front end writes the checkpoints, and `copy_saved` takes them."""

    def __init__(
        self, recording: Recording, trainee: TrainState, options: Options, *, is_own: bool
    ) -> None:
        self._recording, self._warn = recording, recording.reporter.warn
        self._trainee = trainee
        self._options = options
        self.best = Best(options.checkpoint_monitor, options.checkpoint_mode)
        self.best_weights: dict[str, np.ndarray] | None = None
        self.best_sample = b""  # of those weights
        self.keeps_best = options.model_weights == "best" and not is_sliced(trainee.network)
        saves, frequency = options.checkpoint and is_own, options.checkpoint_save_freq
        self._saves_best = saves and options.checkpoint_save_best_only
        self._saves_all = saves and not options.checkpoint_save_best_only
        self._saves_last = options.checkpoint_save_last and is_own
        self._judges = self._saves_best or self.keeps_best
        self._by_epoch = frequency == "epoch"
        is_wanted = saves or self.keeps_best or self._saves_last
        self._every = int(frequency) if is_wanted and not self._by_epoch else 0
        self._keys_seen: set[str] = set()
        self._checked = b"", True  # a sample of the weights, and whether all were finite
        self._has_judged_steps = self._has_ended_an_epoch = False
        self._copied_best: Path | None = None
        self._saved_steps: dict[Path, int] = {}  # of the front end's own checkpoints
        self._scores: dict[int | None, float] = {}  # by step, for those
        self._is_own = is_own

    def is_due(self, global_step: int) -> bool:
        return self._every > 0 and global_step > 0 and global_step % self._every == 0

    def judges_at_once(self, metrics: Metrics) -> bool:
        """Where a loop has no epochs, the monitor's arrival marks the end of one."""
        return (
            (self._judges or self._saves_last) and self._by_epoch and self.best.monitor in metrics
        )

    def after_step(self, metrics: Metrics, global_step: int, epoch: int | None) -> bool:
        """Returns whether the weights are the best so far."""
        is_best = self._judge(metrics, global_step, epoch)
        self._has_judged_steps |= self.best.monitor in self._by_key(metrics)
        if self._saves_all:
            self._save(f"global_step_{global_step}", metrics, global_step, epoch)
        if self._saves_last:
            self._save(LATEST, metrics, global_step, epoch)
        return is_best

    def after_epoch(self, metrics: Metrics, global_step: int, epoch: int | None) -> bool:
        """As `after_step`. It is also for an evaluation, where training has no epochs."""
        self._has_ended_an_epoch = True
        if not self._is_own and (score := self.best.score_in(self._by_key(metrics))) is not None:
            self._scores[global_step] = score
        is_best = not self._has_judged_steps and self._judge(metrics, global_step, epoch)
        if self._saves_all and self._by_epoch:
            name = f"global_step_{global_step}" if epoch is None else f"epoch_{epoch}"
            self._save(name, metrics, global_step, epoch)
        if self._saves_last and self._by_epoch:
            self._save(LATEST, metrics, global_step, epoch)
        return is_best

    def would_be_best(self, metrics: Metrics) -> bool:
        return self.best.is_beaten_by(self._score_in(self._by_key(metrics)))

    def _score_in(self, by_key: Metrics) -> float | None:
        """None for weights that are not finite, whose accuracy, say, can still be."""
        score = self.best.score_in(by_key)
        if self.best.is_beaten_by(score):
            if (weights := self._trainee.weights_sample()) != self._checked[0]:
                self._checked = weights, self._trainee.diverged_weight() is None
            return score if self._checked[1] else None
        return score

    def _by_key(self, metrics: Metrics) -> Metrics:
        return self._recording.run.metric_keys.applied_to(metrics)

    def _best_of_run(self) -> Best:
        scores = self._recording.run.position.best_scores
        return replace(self.best, score=scores.get(self.best.monitor, math.nan))

    def _set_best_of_run(self, score: float) -> None:
        self._recording.run.position.best_scores[self.best.monitor] = score
        self._recording.save_position()

    def _judge(self, metrics: Metrics, global_step: int, epoch: int | None) -> bool:
        if not self._judges:
            return False
        self._keys_seen.update(by_key := self._by_key(metrics))
        score = self._score_in(by_key)
        if is_best := self.best.offer(score, global_step if epoch is None else epoch):
            self._recording.set_tags({tags.BEST: self.best.at})
            if self.keeps_best and not self._trainee.has_split_weights():
                self.best_weights = None  # freed before its successor is copied
                self.best_weights = self._trainee.copy_weights()
                self.best_sample = self._checked[0]
        # The run's best, not this training's: a resumed run must not replace it with worse.
        if self._saves_best and score is not None and self._best_of_run().is_beaten_by(score):
            self._save(BEST, metrics, global_step, epoch)
            self._set_best_of_run(score)
        return is_best

    def _split_part(self, weights_only: bool) -> str | None:
        network = self._trainee.network
        if self._trainee.has_split_weights() or is_sliced(network) or ranks.hold_parts_of(network):
            return f"the weights are {REASON}"
        if not weights_only and self._trainee.has_split_optimizer():
            return f"the optimizer is {REASON}. checkpoint_save_weights_only=True leaves it out"
        return None

    def _save(self, name: str, metrics: Metrics, global_step: int, epoch: int | None) -> None:
        weights_only = self._options.checkpoint_save_weights_only
        if part := self._split_part(weights_only):
            self._warn(f"No checkpoint is saved: {part}.", topic="split state")
            return
        score = self.best.score_in(self._by_key(metrics))
        position = {"epoch": epoch, "global_step": global_step, "score": score}
        if name == LATEST and (key := self._trainee.diverged_weight()):
            self._warn(
                f"{FOLDER}/{LATEST} is not replaced by weights that are not finite, as {key!r} is.",
                topic=LATEST,
            )
            return

        def write(folder: Path) -> None:
            path = folder / checkpoint_file.FILE_NAME
            checkpoint_file.write(path, self._trainee, position, weights_only)

        self._log(name, write, position)

    def copy_saved(
        self, copy: Callable[[Path, Path], object], folder: Path, best: Path | None, step: int
    ) -> None:
        options = self._options
        self._saved_steps[folder] = step
        sources = {LATEST: folder} if options.checkpoint_save_last else {}
        if options.checkpoint and not options.checkpoint_save_best_only:
            sources[f"global_step_{step}"] = folder
        elif options.checkpoint and best is None:
            sources[LATEST] = folder
        elif options.checkpoint and best and best != self._copied_best:
            sources[BEST] = self._copied_best = best
        for name, source in sources.items():
            at = self._saved_steps.get(source)
            position = {"epoch": None, "global_step": at, "score": self._scores.get(at)}
            self._log(name, partial(copy, source), position)

    def copy_kept(
        self, files: Mapping[str, Path], step: int, score: float | None, *, is_best: bool
    ) -> None:
        """As `copy_saved`, for a front end that writes each checkpoint over an earlier one."""
        options, earlier = self._options, self._best_of_run().score
        names = [LATEST] * (options.checkpoint_save_last and not is_best)
        if options.checkpoint and not is_best:
            if not options.checkpoint_save_best_only:
                names.append(f"global_step_{step}")
            elif math.isnan(earlier):  # until an evaluation has judged, which may be never
                names.append(BEST)
        elif options.checkpoint and score is not None and score < earlier:
            # The suites forget their best score when they resume.
            self._warn(
                f"{FOLDER}/{BEST} stays as it is for now: an earlier training in the run reached "
                f"{earlier:g}, and this one's best is {score:g}.",
                topic=BEST,
            )
        elif options.checkpoint:
            names.append(BEST)
        position = {"epoch": None, "global_step": step, "score": score}
        for name in names:
            self._log(name, lambda to: [shutil.copy(p, to / n) for n, p in files.items()], position)
        if is_best and BEST in names and score is not None:
            self._set_best_of_run(score)

    def _log(self, name: str, write: WriteFiles, position: Metrics) -> None:
        def write_all(folder: Path) -> None:
            write(folder)
            (folder / POSITION_FILE).write_text(json.dumps(position), encoding="utf-8")

        note(Outcome.CHECKPOINT)
        recording, is_numbered = self._recording, name[-1].isdigit()
        stamp = None if is_numbered else recording.run.position.next_stamp(recording.now())
        recording.log_checkpoint(f"{FOLDER}/{name}", write_all, stamp)

    def warn_if_earlier_was_better(self) -> None:
        earlier = self._best_of_run().score
        if self.keeps_best and self.best.is_beaten_by(earlier):
            self._warn(
                f"The logged model has this training's best {self.best.monitor}, "
                f"{self.best.score:g}. An earlier one in the run reached {earlier:g}: "
                "load_checkpoint restores that."
            )

    def warn_if_latest_is_missing(self) -> None:
        if self._saves_last and self._by_epoch and not self._has_ended_an_epoch:
            self._warn(
                f"{FOLDER}/{LATEST} is saved after each epoch or evaluation, and there was none. "
                "Set checkpoint_save_freq to a number of steps."
            )

    def warn_if_monitor_is_missing(self, logged_keys: Collection[str]) -> None:
        if self._judges and self.best.monitor not in self._keys_seen:
            there_are = ", ".join(sorted(self._keys_seen.union(logged_keys))) or "none"
            self._warn(
                f"checkpoint_monitor {self.best.monitor!r} is not among the metrics, so no weights "
                f"are chosen as the best. The keys are: {there_are}.",
                topic="monitor",
            )
