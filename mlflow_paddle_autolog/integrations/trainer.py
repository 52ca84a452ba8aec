"""The `Trainer` of PaddleNLP and of PaddleFormers."""

import importlib
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import paddle

from ..internals.paddle_core import is_sliced, to_numpy
from ..model.example_batches import forward_arguments
from ..model.facts import Description
from ..model.state import TrainState
from ..model.training_data import class_names
from ..options import Options
from ..serving.graphs import Graph
from ..serving.tasks.tokenized_text import TokenizedText
from ..training import Training, later_evaluations
from .front_end import FrontEnd
from .trainer_predictions import TrainerPredictions

_LABELS = {"labels", "label", "label_ids", "start_positions", "end_positions"}
_TASKS: dict[Any, str] = {"multi_label_classification": "multilabel", "regression": "regression"}
_RENAMED = {"progress_or_epoch": "epoch"}


def _copy_checkpoint(folder: Path, to: Path) -> None:
    # The pickled arguments hold API keys, and resuming does not read them.
    arguments = shutil.ignore_patterns("training_args.bin")
    shutil.copytree(folder, to, ignore=arguments, dirs_exist_ok=True)


def _kind(network: Any, config: Any, labels: list[Any]) -> str:
    """As the suite's own classifiers choose their loss."""
    if told := _TASKS.get(getattr(config, "problem_type", None)):
        return told
    if "SequenceClassification" not in type(network).__name__ or len(labels) != 1:
        return "auto"
    if getattr(network, "num_labels", None) == 1:
        return "regression"
    return "multiclass" if labels[0].is_integer() else "multilabel"


def _description(suite: str, network: Any, tokenizer: Any, labels: list[Any]) -> Description:
    config, task, defaults = getattr(network, "config", None), None, {}
    names = class_names(getattr(config, "id2label", None))
    graph = Graph(classes=names if names and names[0] != "LABEL_0" else None)  # or placeholders
    if tokenizer is not None:
        module, name = f"{suite}.transformers", type(tokenizer).__name__
        name = name if hasattr(importlib.import_module(module), name) else "AutoTokenizer"
        task = TokenizedText(module, name, getattr(config, "max_position_embeddings", None))
        if tokenizer.pad_token_id is not None:
            defaults = {"pad_value": tokenizer.pad_token_id, "pad_side": tokenizer.padding_side}

    def write_files(folder: Path) -> None:
        for name, part in {"config": config, "tokenizer": tokenizer}.items():
            if hasattr(part, "save_pretrained"):
                part.save_pretrained(str(folder / name))

    return Description(_kind(network, config, labels), task, graph, defaults, write_files)


class _Callback:
    """Each of the Trainer's events calls the method `_<event>`, if there is one."""

    def __init__(self, trainer: Any, training: Training) -> None:
        self._trainer, self._training = trainer, training
        self._network = TrainState.of(trainer.model).network
        self._config: Any = getattr(self._network, "config", None)
        self._inputs: list[str] | None = None
        self._logged: tuple[int, set[str]] = (-1, set())
        self._has_stopped_early = False
        self._last_saved: Path | None = None
        callbacks = trainer.callback_handler.callbacks
        self._stopper = next((c for c in callbacks if hasattr(c, "early_stopping_patience")), None)
        self.predictions = TrainerPredictions(
            trainer, self._network, training.options, training.begin_evaluation
        )
        later_evaluations.follow(training, trainer, self._network)

    def __getattr__(self, event: str) -> Callable[..., None]:
        if not event.startswith("on_"):
            raise AttributeError(event)
        handle = getattr(self, event.removeprefix("on"), None)

        def call(args: Any, state: Any, control: Any, **details: Any) -> None:
            if handle is not None:
                with self._training.guard(f"the Trainer's {event}"):
                    handle(args, state, control=control, **details)

        return call

    def _train_begin(self, args: Any, state: Any, **_: Any) -> None:
        training = self._training
        training.number_steps(
            counts_from=1,
            resumed_at=state.global_step,
            total=state.max_steps,
            interval=int(args.logging_steps) or None,
        )
        key = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
        self.predictions.monitor = key
        monitor = key, "max" if args.greater_is_better else "min"
        if args.load_best_model_at_end:
            training.follow_best(*monitor, state.best_metric)
        settings = {name: value for name, value in vars(args).items() if not name.startswith("_")}
        if hasattr(self._config, "to_dict"):
            settings["model"] = self._config.to_dict()
        if self._stopper:
            settings["early_stopping_patience"] = self._stopper.early_stopping_patience
            settings["early_stopping_threshold"] = self._stopper.early_stopping_threshold
        settings["model_class"] = type(self._network).__name__
        optimizer = self._trainer.optimizer
        training.begin(settings, self._network, optimizer, monitor=monitor, saves_checkpoints=False)

    @cached_property
    def _is_sliced(self) -> bool:
        """Not known before training begins, when the Trainer wraps the network."""
        return is_sliced(self._network)

    def _load_data_end(self, args: Any, state: Any, inputs: Any, **_: Any) -> None:
        if not isinstance(inputs, Mapping):
            return
        tensors = {k: v for k, v in inputs.items() if isinstance(v, paddle.Tensor)}
        if (names := self._inputs) is None:
            labels = _LABELS | set(args.label_names or ())
            taken = forward_arguments(self._network)[0] or tensors
            names = self._inputs = [n for n in taken if n in tensors and n not in labels]
            batch = [tensors[n] for n in names] + [tensors[n] for n in tensors if n in labels]
            self._log_datasets(batch, len(names))
            trainer, suite = self._trainer, self._training.front_end
            described = _description(suite, self._network, trainer.tokenizer, batch[len(names) :])
            self._training.describe(described, getattr(trainer, "criterion", None))
        given = [tensors[name] for name in names]
        # Texts of any length must work, whatever lengths training happened to see.
        lengths = {(i, 1) for i, ids in enumerate(given) if ids.ndim == 2 and ids.is_integer()}
        self._training.see_batch(given, names, by_keyword=True, preferably_free=lengths)

    def _log_datasets(self, batch: list[Any], inputs: int) -> None:
        evaluated = self._trainer.eval_dataset
        named = evaluated.items() if isinstance(evaluated, dict) else [(None, evaluated)]
        contexts = {"eval" if name is None else f"eval_{name}": data for name, data in named}
        for context, data in {"train": self._trainer.train_dataset, **contexts}.items():
            self._training.log_dataset(data, context, batch, inputs)

    def _step_end(self, args: Any, state: Any, **_: Any) -> None:
        self._training.advance(state.global_step)

    def _log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **_: Any) -> None:
        # Training, evaluation and the closing summary all report some keys at the same step.
        if self._logged[0] != state.global_step:
            self._logged = state.global_step, {"global_step"}
        fresh = {_RENAMED.get(k, k): v for k, v in logs.items() if k not in self._logged[1]}
        self._logged[1].update(logs)
        scores = {key: fresh.pop(key) for key in list(fresh) if key.startswith("eval_")}
        self._training.report(fresh, state.global_step)
        if scores:  # the Trainer chooses its best among the steps that it saves
            is_saved = control.should_save or not (args.load_best_model_at_end or self._is_sliced)
            report = self.predictions.take()
            self._training.evaluation(scores, state.global_step, is_saved=is_saved, report=report)

    def _evaluate(self, args: Any, state: Any, **_: Any) -> None:
        if stopper := self._stopper:
            self._has_stopped_early = (
                stopper.early_stopping_patience_counter >= stopper.early_stopping_patience
            )

    def _save(self, args: Any, state: Any, **_: Any) -> None:
        folder = self._last_saved = Path(args.output_dir, f"checkpoint-{state.global_step}")
        best = Path(state.best_model_checkpoint) if state.best_model_checkpoint else None
        self._training.checkpoint_saved(folder, best, _copy_checkpoint)

    def _gathered_weights(self, folder: Path) -> dict[str, Any] | None:
        """Under sharding stage 3, only the Trainer's own checkpoints hold whole weights."""
        layout = {}
        if (is_transposed := getattr(self._trainer.args, "save_to_hf", None)) is not None:
            keys = getattr(self._network, "transpose_weight_keys", None)
            layout = {"convert_from_hf": is_transposed, "transpose_weight_keys": keys}
        suite = importlib.import_module(f"{self._training.front_end}.transformers.model_utils")
        files = sorted([*folder.glob("model*.pdparams"), *folder.glob("model*.safetensors")])
        states = (suite.load_state_dict(str(file), **layout) for file in files)
        return {key: to_numpy(value) for state in states for key, value in state.items()} or None

    def complete(self) -> None:
        training, state = self._training, self._trainer.state
        step, summary = state.global_step, {}
        if self._stopper:
            summary["early_stopped"] = int(self._has_stopped_early)
        if self._has_stopped_early:
            summary["stopped_step"] = training.on_run_axis(step)
        if best := state.best_model_checkpoint:
            training.log_best_checkpoint_path(best)
            summary["best_value"] = state.best_metric
            if (digits := best.rpartition("-")[2]).isdigit():
                summary["best_step"] = training.on_run_axis(int(digits))
                step = int(digits) if self._trainer.args.load_best_model_at_end else step
        training.summary(summary)
        weights, ends_with_best = None, best and self._trainer.args.load_best_model_at_end
        if self._is_sliced and training.options.log_models and self._last_saved:
            folder = Path(best) if ends_with_best else self._last_saved
            with training.guard("the Trainer's gathered weights"):
                weights = self._gathered_weights(folder)
            if weights and (saved := int(folder.name.rpartition("-")[2])) != step:
                step = saved
                training.warn(f"The model has the weights of {folder.name}, the last one saved.")
        training.complete(step, best_weights=weights)


def _train(
    name: str,
    options: Options,
    original: Callable[..., Any],
    trainer: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    with Training(name, options) as training:
        callback = None
        with training.guard("this training"):
            callback = _Callback(trainer, training)
            trainer.callback_handler.callbacks.append(callback)
        if callback is None:
            return original(trainer, *args, **kwargs)
        try:
            with callback.predictions.watching():
                result = original(trainer, *args, **kwargs)
        finally:
            handler = trainer.callback_handler
            handler.callbacks[:] = [c for c in handler.callbacks if c is not callback]
        with training.guard("the model"):
            callback.complete()
        return result


def _evaluate(
    options: Options, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
) -> Any:
    if not later_evaluations.is_wanted(trainer, options):
        return original(trainer, *args, **kwargs)
    network = TrainState.of(trainer.model).network
    predictions = TrainerPredictions(trainer, network, options)
    with predictions.watching() if later_evaluations.lacks_report(trainer) else nullcontext():
        metrics = original(trainer, *args, **kwargs)
    named = {k.removeprefix("eval_"): v for k, v in metrics.items() if k not in _RENAMED}
    later_evaluations.log(trainer, network, options, named, report=predictions.take())
    return metrics


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.patch(module.Trainer, "train", partial(_train, front_end.name))
    front_end.patch(module.Trainer, "evaluate", _evaluate)
