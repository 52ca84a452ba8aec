"""The `Trainer` of PaddleNLP and of PaddleFormers."""

import importlib
import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import paddle

from ..flavor.contents import Contents
from ..flavor.pauses import give_way
from ..flavor.samples import BatchWatcher, forward_arguments
from ..flavor.state import Trainee
from ..flavor.summary import parameter_counts
from ..options import Options
from ..tracking import values
from ..tracking.checkpoints import BEST, Checkpointer, log_checkpoint
from ..tracking.datasets import log_dataset
from ..tracking.models import log_trained
from ..tracking.optimizers import optimizer_params
from ..tracking.recorder import Recorder
from . import later_evaluations
from .patching import FrontEnd, patch, start_recording

_LABELS = {"labels", "label", "label_ids", "start_positions", "end_positions"}
_RENAMED = {"progress_or_epoch": "epoch"}


def _remove_secrets(folder: Path) -> None:
    for path in folder.glob("*config.json"):
        if not path.name.startswith("tokenizer"):  # whose `pad_token` is no secret
            settings = values.without_secrets(json.loads(path.read_bytes()))
            path.write_text(json.dumps(settings, indent=2), encoding="utf-8")


def _copy_checkpoint(folder: Path, to: Path) -> None:
    # The pickled arguments hold API keys, and resuming does not read them.
    arguments = shutil.ignore_patterns("training_args.bin")
    shutil.copytree(folder, to, ignore=arguments, dirs_exist_ok=True)
    _remove_secrets(to)


class _Callback:
    """Each of the Trainer's events calls the method `_<event>`, if there is one."""

    def __init__(self, trainer: Any, recorder: Recorder) -> None:
        self._trainer, self._recorder = trainer, recorder
        self._network = Trainee.of(trainer.model).network
        self._config: Any = getattr(self._network, "config", None)
        self._batches = BatchWatcher(self._network)
        self._logged: tuple[int, set[str]] = (-1, set())
        self._offset = 0
        self._uploaded: str | None = None
        self._has_stopped_early = False
        callbacks = trainer.callback_handler.callbacks
        self._stopper = next((c for c in callbacks if hasattr(c, "early_stopping_patience")), None)
        monitor = (trainer.args.metric_for_best_model or "loss").removeprefix("eval_")
        self._trainers_monitor = f"eval_{monitor}"
        mode = "max" if trainer.args.greater_is_better else "min"
        # The Trainer writes its own checkpoints; ours only follow the best weights.
        options = replace(recorder.options, checkpoint=False)
        options = options.with_default_monitor(self._trainers_monitor, mode)
        self._best = Checkpointer(recorder, Trainee(self._network), options)

    def __getattr__(self, event: str) -> Callable[..., None]:
        if not event.startswith("on_"):
            raise AttributeError(event)
        handle = getattr(self, event.removeprefix("on"), None)

        def call(args: Any, state: Any, control: Any, **details: Any) -> None:
            if handle is not None:
                with self._recorder.guard(f"the Trainer's {event}"):
                    handle(args, state, **details)

        return call

    def _train_begin(self, args: Any, state: Any, **_: Any) -> None:
        recorder = self._recorder
        # A resumed training brings its own step; a fresh one follows the run's last.
        self._offset = 0 if state.global_step else recorder.state.steps
        self._first_step = state.global_step
        settings = {name: value for name, value in vars(args).items() if not name.startswith("_")}
        if hasattr(self._config, "to_dict"):
            settings["model"] = self._config.to_dict()
        if self._stopper:
            settings["early_stopping_patience"] = self._stopper.early_stopping_patience
            settings["early_stopping_threshold"] = self._stopper.early_stopping_threshold
        with recorder.guard("the optimizer's settings"):
            settings = optimizer_params(self._trainer.optimizer) | settings
        settings |= {"model_class": type(self._network).__name__, **parameter_counts(self._network)}
        recorder.log_params(values.without_secrets(settings))
        recorder.expect_model()

    def _load_data_end(self, args: Any, state: Any, inputs: Any, **_: Any) -> None:
        if not isinstance(inputs, Mapping):
            return
        labels = _LABELS | set(args.label_names or ())
        tensors = {k: v for k, v in inputs.items() if isinstance(v, paddle.Tensor)}
        if self._batches.sample is None:
            taken = forward_arguments(self._network)[0]
            self._names = [
                name for name in taken or tensors if name in tensors and name not in labels
            ]
            batch = [tensors[n] for n in self._names] + [tensors[n] for n in tensors if n in labels]
            self._log_datasets(batch)
        # Texts of any length must work, whatever lengths training happened to see.
        lengths = {
            (i, 1)
            for i, n in enumerate(self._names)
            if tensors[n].ndim == 2 and tensors[n].is_integer()
        }
        self._batches.see(
            self._names, [tensors[n] for n in self._names], by_keyword=True, preferably_free=lengths
        )

    def _log_datasets(self, batch: list[Any]) -> None:
        evaluated = self._trainer.eval_dataset
        named = evaluated.items() if isinstance(evaluated, dict) else [(None, evaluated)]
        contexts = {"eval" if name is None else f"eval_{name}": data for name, data in named}
        for context, data in {"train": self._trainer.train_dataset, **contexts}.items():
            log_dataset(self._recorder, data, context, batch, len(self._names))

    def _step_begin(self, args: Any, state: Any, **_: Any) -> None:
        give_way()

    def _step_end(self, args: Any, state: Any, **_: Any) -> None:
        self._recorder.progress = (
            state.global_step - self._first_step,
            state.max_steps - self._first_step,
        )
        self._recorder.state.steps = max(
            self._recorder.state.steps, self._offset + state.global_step
        )

    def _log(self, args: Any, state: Any, logs: Mapping[str, Any], **_: Any) -> None:
        # Training, evaluation and the closing summary all report some keys at the same step.
        if self._logged[0] != state.global_step:
            self._logged = state.global_step, {"global_step"}
        fresh = {_RENAMED.get(k, k): v for k, v in logs.items() if k not in self._logged[1]}
        self._logged[1].update(logs)
        is_evaluation = any(key.startswith("eval_") for key in fresh)
        of_model = is_evaluation and self._describes_model(args, state, fresh)
        self._recorder.log_metrics(fresh, self._offset + state.global_step, of_model=of_model)

    def _describes_model(self, args: Any, state: Any, metrics: Mapping[str, Any]) -> bool:
        if self._recorder.options.model_weights == "best" or not args.load_best_model_at_end:
            return self._best.describes_model(metrics)
        if (score := metrics.get(self._trainers_monitor)) is None:
            return False
        best = state.best_metric
        return best is None or (score > best if args.greater_is_better else score < best)

    def _evaluate(self, args: Any, state: Any, metrics: Mapping[str, Any], **_: Any) -> None:
        self._best.after_epoch(metrics, self._offset + state.global_step, None)
        if stopper := self._stopper:
            self._has_stopped_early = (
                stopper.early_stopping_patience_counter >= stopper.early_stopping_patience
            )
        self._recorder.save_position()
        self._recorder.evaluated()

    def _save(self, args: Any, state: Any, **_: Any) -> None:
        options = self._recorder.options
        folder, name = Path(args.output_dir, f"checkpoint-{state.global_step}"), None
        if not options.checkpoint_save_best_only:
            name = f"global_step_{self._offset + state.global_step}"
        elif state.best_model_checkpoint is None:
            name = "latest"
        elif state.best_model_checkpoint != self._uploaded:
            self._uploaded = state.best_model_checkpoint
            folder, name = Path(state.best_model_checkpoint), BEST
        if options.checkpoint and name:
            log_checkpoint(self._recorder, name, partial(_copy_checkpoint, folder))

    def _add_tokenizer(self, folder: Path, contents: Contents) -> None:
        config = self._config
        if hasattr(config, "save_pretrained"):
            config.save_pretrained(str(folder / "config"))
            _remove_secrets(folder / "config")
        if (tokenizer := self._trainer.tokenizer) is None:
            return
        tokenizer.save_pretrained(str(folder / "tokenizer"))
        module = f"{self._recorder.front_end}.transformers"
        name = type(tokenizer).__name__
        contents.manifest.preprocessor = {
            "kind": "tokenizer",
            "path": "tokenizer",
            "module": module,
            "class": name if hasattr(importlib.import_module(module), name) else "AutoTokenizer",
            "max_length": getattr(config, "max_position_embeddings", None),
        }

    def complete(self) -> None:
        recorder, state = self._recorder, self._trainer.state
        step = self._offset + state.global_step
        summary: dict[str, Any] = {}
        if self._stopper:
            summary["early_stopped"] = int(self._has_stopped_early)
        if self._has_stopped_early:
            summary["stopped_step"] = step
        if best := state.best_model_checkpoint:
            recorder.set_tags({"best_model_checkpoint": best})
            summary["best_value"] = state.best_metric
            if (digits := best.rpartition("-")[2]).isdigit():
                summary["best_step"] = self._offset + int(digits)
        recorder.log_metrics(summary, step)
        self._best.conclude()
        if self._trainer.args.load_best_model_at_end:
            step = summary.get("best_step", step)
        log_trained(
            recorder,
            self._network,
            self._batches.sample,
            self._best.best_at or step,
            weights=self._best.best_weights,
            add_files=self._add_tokenizer,
        )
        later_evaluations.remember(self._trainer, recorder)


def install(module: Any, front_end: FrontEnd) -> None:
    def train(
        options: Options, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        later_evaluations.forget(trainer)
        with start_recording(front_end.name, options, axis="step") as recorder:
            callback = None
            with recorder.guard("this training"):
                callback = _Callback(trainer, recorder)
                trainer.callback_handler.callbacks.append(callback)
            if callback is None:
                return original(trainer, *args, **kwargs)
            try:
                result = original(trainer, *args, **kwargs)
            finally:
                handler = trainer.callback_handler
                handler.callbacks[:] = [c for c in handler.callbacks if c is not callback]
            with recorder.guard("the model"):
                callback.complete()
            return result

    def evaluate(
        options: Options, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        metrics = original(trainer, *args, **kwargs)
        if later_evaluations.is_wanted(trainer, options):
            named = {
                key.removeprefix("eval_"): value
                for key, value in metrics.items()
                if key not in _RENAMED
            }
            later_evaluations.log(trainer, options, named)
        return metrics

    patch(module.Trainer, "train", front_end, train)
    patch(module.Trainer, "evaluate", front_end, evaluate)
