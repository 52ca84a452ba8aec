"""A Trainer's own checkpoint folders: when each is whole, and which has the model's weights."""

import json
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...model.state import TrainState
from ...training import Ending, Training, resume
from ...training.checkpoints import BEST, FOLDER, POSITION_FILE, Kind
from ...upstream.language_suites import without_lora

Weights = Mapping[str, np.ndarray]

# At the end no further step shows that the other ranks have saved, so their files must rest.
SECONDS_OF_REST = 3.0
SECONDS_FOR_SIGNALS = 120.0  # while no file grows


def step_of(folder: str | Path | None) -> int | None:
    digits = str(folder).rpartition("-")[2]
    return int(digits) if digits.isdigit() else None


def _copy(folder: Path, to: Path) -> None:
    # The pickled arguments hold API keys, and resuming does not read them.
    arguments = shutil.ignore_patterns("training_args.bin")
    shutil.copytree(folder, to, ignore=arguments, dirs_exist_ok=True)


def _listing(folder: Path) -> dict[Path, tuple[int, int]] | None:
    with suppress(OSError):  # a file may be renamed meanwhile
        return {p: (p.stat().st_size, p.stat().st_mtime_ns) for p in folder.rglob("*")}
    return None


class CheckpointFolders:
    """The Trainer calls `on_save` with no barrier, and may leave the writing to other processes."""

    def __init__(self, trainer: Any, training: Training) -> None:
        self._trainer, self._args, self._training = trainer, trainer.args, training
        self._unwritten: dict[Path, Kind] = {}
        self._saved: list[Path] = []  # by this training
        self._earlier_best: Path | None = None
        training.events.subscribe(Ending, self._take_last, "a checkpoint")

    def _signals(self, folder: Path) -> list[tuple[Path, str, int]]:
        """Where asynchronous writers say that they are done, and how many of them must."""
        args, ranks = self._args, self._args.world_size
        is_unified = getattr(args, "save_checkpoint_format", "") == "unified_checkpoint"
        is_unified |= bool(getattr(args, "unified_checkpoint", False))
        has_optimizer = not getattr(args, "ignore_save_lr_and_optim", False)
        if is_unified and ranks > 1 and "async_save" in (args.unified_checkpoint_config or ""):
            has_masters = has_optimizer and args.fp16_opt_level == "O2" and (args.fp16 or args.bf16)
            kinds = ["model", *["optimizer"] * has_optimizer, *["master"] * has_masters]
            home = Path(getattr(args, "output_signal_dir", None) or args.output_dir, folder.name)
            return [(home, f".{kind}_weight.done.*", ranks) for kind in kinds]
        is_async = getattr(args, "use_async_save", False) and has_optimizer and not is_unified
        if is_async or getattr(args, "enable_zero_cost_checkpoint", False):
            copies = getattr(args, "data_parallel_size", None) or args.data_parallel_degree
            writers = ranks // max(copies, 1) if args.use_hybrid_parallel else 1
            return [(folder, "saved_signal_*", writers)]
        return []

    def _has_signals(self, folder: Path) -> bool:
        return all(len([*home.glob(name)]) >= count for home, name, count in self._signals(folder))

    def note_saved(self) -> None:
        state, options = self._trainer.state, self._training.options
        self._saved.append(folder := Path(self._args.output_dir, f"checkpoint-{state.global_step}"))
        if options.checkpoint or options.checkpoint_save_last:
            self._unwritten[folder] = "periodic" if state.best_model_checkpoint else "unjudged"
            if self._args.world_size == 1:
                self.take_those_written()

    def take_those_written(self) -> None:
        """For after a step, which no rank begins before it has done its own part of the saving."""
        for folder, kind in list(self._unwritten.items()):
            if self._has_signals(folder) and folder.is_dir():
                del self._unwritten[folder]
                self._training.log_checkpoint(partial(_copy, folder), kind, step_of(folder))
                # An older one that is whole only now must not take the place of this one.
                for older in [f for f in self._unwritten if self._is_before(f, folder)]:
                    self._give_up(older)

    def _is_before(self, folder: Path, other: Path) -> bool:
        return self._saved.index(folder) < self._saved.index(other)

    def _give_up(self, folder: Path) -> None:
        del self._unwritten[folder]
        self._training.warn(
            f"{folder} is not among the run's checkpoints, because it was never seen to be whole. "
            "All ranks must write to one file system.",
            topic="unwritten checkpoint",
        )

    def _wait_for(self, folder: Path, patience: float) -> bool:
        """Returns whether it is whole. `patience` counts from when a file last changed."""
        rest = SECONDS_OF_REST * (self._args.world_size > 1)
        seen, changed_at = _listing(folder), time.monotonic()
        while not ((quiet := time.monotonic() - changed_at) >= rest and self._has_signals(folder)):
            if quiet > patience:
                return False
            time.sleep(0.05)
            if (now := _listing(folder)) != seen:
                seen, changed_at = now, time.monotonic()
        return True

    def _take_last(self, ending: Ending) -> None:
        if self._unwritten:
            patience = SECONDS_FOR_SIGNALS if ending.status == "FINISHED" else SECONDS_OF_REST
            self._wait_for([*self._unwritten][-1], patience)
            self.take_those_written()
        for folder in list(self._unwritten):
            self._give_up(folder)

    def _is_best(self, position: dict[str, Any]) -> bool:
        return bool(position["score"] == self._trainer.state.best_metric)

    def _has_best(self, folder: Path) -> bool:
        """Whether it is a copy that was downloaded, of the Trainer's best checkpoint."""
        with suppress(OSError, ValueError, LookupError):
            return self._is_best(json.loads((folder / POSITION_FILE).read_bytes()))
        return False

    def take_earlier_best(self, resumed_from: object) -> None:
        """It is where the Trainer saved it, or was downloaded beside the one to resume from."""
        own = Path(self._trainer.state.best_model_checkpoint)
        near = [Path(resumed_from)] if isinstance(resumed_from, (str, Path)) else []
        copies = filter(self._has_best, [*near, *(each.parent / BEST for each in near)])
        if found := own if own.is_dir() else next(copies, None):
            self._earlier_best = found.absolute()
            self._training.log_checkpoint(partial(_copy, found), "best", step_of(own))

    def final_weights(self, is_sliced: bool) -> tuple[int, Weights | None]:
        """The model's step, and its weights unless the network has them."""
        state, training = self._trainer.state, self._training
        loads_best = self._args.load_best_model_at_end and state.best_model_checkpoint
        best = Path(state.best_model_checkpoint or "")
        is_earlier = state.best_model_checkpoint and best not in self._saved
        # PaddleFormers does not find the weights in its default format, and keeps its last ones.
        if loads_best and best.is_dir() and not (is_sliced or (best / "model_state").is_dir()):
            return step_of(best) or state.global_step, None
        if not training.options.log_models:
            return state.global_step, None
        if loads_best or (is_earlier and training.options.model_weights == "best"):
            if weights := self._best_weights(best):
                return step_of(best) or state.global_step, weights
            training.warn(
                f"The model has the last weights, because the best ones, of {best.name}, were not "
                f"found. Download {FOLDER}/{BEST} beside the checkpoint that you resume from."
            )
        last = self._saved[-1] if is_sliced and self._saved else None
        if last and self._wait_for(last, SECONDS_FOR_SIGNALS) and (weights := self._read(last)):
            if step_of(last) != state.global_step:
                training.warn(f"The model has the weights of {last.name}, the last one saved.")
            return step_of(last) or state.global_step, weights
        return state.global_step, None

    def _best_weights(self, best: Path) -> Weights | None:
        if found := best if best.is_dir() else self._earlier_best:
            return self._read(found)
        stored = resume.find_checkpoints(self._training.run.copy.id).get(BEST)
        if not (stored and self._is_best(stored.position)):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            stored.copy_weights(Path(scratch))
            return dict(self._read(Path(scratch)) or {})  # read now, while the files are there

    def _read(self, folder: Path) -> Weights | None:
        """None unless the folder has all that trains. A language model's writer checks that."""
        from ...model.language import saved_weights
        from ...serving.language.weights import LazyArrays

        state = TrainState.of(self._trainer.model)
        inner, is_transposed = without_lora(state.network), getattr(self._args, "save_to_hf", False)
        saved = saved_weights.of_checkpoint(folder, inner, is_transposed=is_transposed)
        prefix = "" if inner is state.network else "model."
        weights = LazyArrays({prefix + key: weight for key, weight in saved.items()})
        return weights if weights and (state.generates or state.is_covered_by(weights)) else None
