"""Translates a Trainer's `train` and its later `evaluate`."""

import importlib
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import paddle

from ...model.example_batches import forward_arguments
from ...model.facts import Description
from ...model.state import TrainState
from ...model.training_data import class_names
from ...options import Options
from ...serving.graphs import Graph
from ...serving.tasks.tokenized_text import TokenizedText
from ...training import Result, Rule, later_evaluations
from ..adapter import Adapter, Function
from ..front_end import FrontEnd
from .checkpoint_folders import CheckpointFolders, step_of
from .predictions import TrainerPredictions

_LABELS = {"labels", "label", "label_ids", "start_positions", "end_positions"}
_TASKS: dict[Any, str] = {"multi_label_classification": "multilabel", "regression": "regression"}
_RENAMED = {"progress_or_epoch": "epoch"}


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


class TrainerAdapter(Adapter):
    def attach(self) -> None:
        trainer = self.subject
        self._state = TrainState.of(trainer.model)
        self._network = self._state.network
        self._inputs: list[str] | None = None
        self._logged: tuple[int, set[str]] = (-1, set())
        self._step = 0  # as the run numbers it
        self._has_stopped_early = False
        callbacks = trainer.callback_handler.callbacks
        self._stopper = next((c for c in callbacks if hasattr(c, "early_stopping_patience")), None)
        self._folders = CheckpointFolders(trainer, self.training)
        self._predictions = TrainerPredictions(
            trainer, self._network, self.training.options, self.training.begin_evaluation
        )
        later_evaluations.follow(self.training, trainer, self._network)
        self.hooks.enter_context(self._predictions.watching())
        self.join(lambda: trainer.callback_handler.callbacks)

    @property
    def _datasets(self) -> dict[str, object]:
        evaluated = self.subject.eval_dataset
        named = evaluated.items() if isinstance(evaluated, dict) else [(None, evaluated)]
        contexts = {"eval" if name is None else f"eval_{name}": data for name, data in named}
        return {"train": self.subject.train_dataset, **contexts}

    def _train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        training = self.training
        training.number_steps(
            counts_from=1,
            resumed_at=state.global_step,
            total=state.max_steps,
            interval=int(args.logging_steps) or None,
        )
        key = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
        self._predictions.monitor = key
        settings = {name: value for name, value in vars(args).items() if not name.startswith("_")}
        if hasattr(config := getattr(self._network, "config", None), "to_dict"):
            settings["model"] = config.to_dict()  # type: ignore[union-attr]
        if self._stopper:
            settings["early_stopping_patience"] = self._stopper.early_stopping_patience
            settings["early_stopping_threshold"] = self._stopper.early_stopping_threshold
        settings["model_class"] = type(self._network).__name__
        training.begin(
            *(settings, self._network, self.subject.optimizer),
            data=self._datasets,
            rule=Rule(key, "max" if args.greater_is_better else "min"),
            ends_with_best=args.load_best_model_at_end,
            saves_checkpoints=False,
        )
        if step := step_of(state.best_model_checkpoint):  # from before it resumed
            logged = (each for each in state.log_history if each.get("step") == step)
            scores = {k: v for each in logged for k, v in each.items() if k.startswith("eval_")}
            training.log_eval(scores | {key: state.best_metric}, step, whose="earlier")
            self._folders.take_earlier_best(self.arguments.get("resume_from_checkpoint"))

    @cached_property
    def _is_sliced(self) -> bool:
        """Not known before training begins, when the Trainer wraps the network."""
        return self._state.is_sliced()

    def _load_data_end(self, args: Any, state: Any, control: Any, inputs: Any, **_: Any) -> None:
        if not isinstance(inputs, Mapping):
            return
        training, trainer = self.training, self.subject
        tensors = {k: v for k, v in inputs.items() if isinstance(v, paddle.Tensor)}
        if (names := self._inputs) is None:
            labels = _LABELS | set(args.label_names or ())
            taken = forward_arguments(self._network)[0] or tensors
            names = self._inputs = [n for n in taken if n in tensors and n not in labels]
            batch = [tensors[n] for n in names] + [tensors[n] for n in tensors if n in labels]
            for context, data in self._datasets.items():
                training.log_dataset(data, context, batch, len(names))
            given = training.front_end, self._network, trainer.tokenizer, batch[len(names) :]
            training.describe(_description(*given), getattr(trainer, "criterion", None))
        read = [tensors[name] for name in names]
        # Texts of any length must work, whatever lengths training happened to see.
        lengths = {(i, 1) for i, ids in enumerate(read) if ids.ndim == 2 and ids.is_integer()}
        training.see_batch(read, names, by_keyword=True, preferably_free=lengths)

    def _step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step = self.training.log_step({}, state.global_step)
        self._folders.take_those_written()

    def _log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **_: Any) -> None:
        # Training, evaluation and the closing summary all report some keys at the same step.
        if self._logged[0] != state.global_step:
            self._logged = state.global_step, {"global_step"}
        fresh = {_RENAMED.get(k, k): v for k, v in logs.items() if k not in self._logged[1]}
        self._logged[1].update(logs)
        scores = {key: fresh.pop(key) for key in list(fresh) if key.startswith("eval_")}
        self.training.log_step(fresh, state.global_step)
        if scores:  # the Trainer chooses its best among the steps that it saves
            is_kept = control.should_save or not (args.load_best_model_at_end or self._is_sliced)
            self.training.log_eval(
                *(scores, state.global_step),
                whose="present" if is_kept else "unsaved",
                report=self._predictions.take(),
            )

    def _evaluate(self, *_: Any, **__: Any) -> None:
        if stopper := self._stopper:
            self._has_stopped_early = (
                stopper.early_stopping_patience_counter >= stopper.early_stopping_patience
            )

    def _save(self, *_: Any, **__: Any) -> None:
        self._folders.note_saved()

    def result(self) -> Result:
        state, summary = self.subject.state, {}
        if self._stopper:
            summary["early_stopped"] = int(self._has_stopped_early)
        if self._has_stopped_early:
            summary["stopped_step"] = self._step
        best, result = state.best_model_checkpoint, Result(state.global_step, summary=summary)
        result.tags = {"best_model_checkpoint": best} if best else {}
        with self.training.guard("the Trainer's best weights"):
            result.number, result.weights = self._folders.final_weights(self._is_sliced)
        return result


def _evaluate(options: Options, original: Function, trainer: Any, *args: Any, **kwargs: Any) -> Any:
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
    front_end.record(module.Trainer, "train", TrainerAdapter)
    front_end.patch(module.Trainer, "evaluate", _evaluate)
