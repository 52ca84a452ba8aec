"""Translates a Trainer's `train` and its later `evaluate`."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import paddle

from ...faults import Reporter
from ...model import pretrained
from ...model.state import TrainState
from ...options import Options
from ...training import Result, Rule, Training, later_evaluations
from ...upstream import formers_cli
from ..adapter import Adapter, Function, bind, run
from ..front_end import FrontEnd
from . import command_line
from .checkpoint_folders import CheckpointFolders, step_of
from .predictions import TrainerPredictions

_LABELS = {"labels", "label", "label_ids", "start_positions", "end_positions"}
_RENAMED = {"progress_or_epoch": "epoch"}


def _settings(args: Any, network: Any) -> dict[str, Any]:
    settings = {name: value for name, value in vars(args).items() if not name.startswith("_")}
    if hasattr(config := getattr(network, "config", None), "to_dict"):
        settings["model"] = config.to_dict()  # type: ignore[union-attr]
    return settings | {"model_class": type(network).__name__}


class TrainerAdapter(Adapter):
    def attach(self) -> None:
        trainer = self.subject
        self._state = TrainState.of(trainer.model)
        self._network = self._state.network
        self._inputs: list[str] | None = None
        self._logged: tuple[int, set[str]] = (-1, set())
        self._given = formers_cli.settings()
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
        settings = self._given | _settings(args, self._network)
        if self._stopper:
            settings["early_stopping_patience"] = self._stopper.early_stopping_patience
            settings["early_stopping_threshold"] = self._stopper.early_stopping_threshold
        training.begin(
            *(settings, self._network, self.subject.optimizer),
            config=self._given or None,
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
        return self._state.is_split() if self._state.generates else self._state.is_sliced()

    def _load_data_end(self, args: Any, state: Any, control: Any, inputs: Any, **_: Any) -> None:
        if not isinstance(inputs, Mapping):
            return
        training, trainer = self.training, self.subject
        tensors = {k: v for k, v in inputs.items() if isinstance(v, paddle.Tensor)}
        if (names := self._inputs) is None:
            labels = _LABELS | set(args.label_names or ())
            taken = pretrained.input_names(self._network, list(tensors))
            names = self._inputs = [n for n in taken if n in tensors and n not in labels]
            batch = [tensors[n] for n in names] + [tensors[n] for n in tensors if n in labels]
            if batch[-1].shape == [1, rows := len(batch[0])]:  # PaddleFormers' collator does that
                batch[-1] = batch[-1].reshape([rows, 1])
            for context, data in self._datasets.items():
                files = command_line.data_files(self._given, context)
                for path, digest in files.items() or [(None, None)]:
                    training.log_dataset(
                        data, context, batch, len(names), content=digest, name=path
                    )
            # A data collator has the tokenizer in many a script whose Trainer has none.
            owners = trainer, trainer.data_collator
            tokenizers = (getattr(owner, "tokenizer", None) for owner in owners)
            tokenizer = next((each for each in tokenizers if each is not None), None)
            known = pretrained.describe(self._network, tokenizer, batch[len(names) :])
            training.describe(known, criterion := getattr(trainer, "criterion", None))
            if self._given:
                training.describe(command_line.with_chat_format(known), criterion)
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
        if self.training.options.log_samples and self._state.generates:
            result.prompts = self._predictions.prompts
        with self.training.guard("the Trainer's best weights"):
            result.number, result.weights = self._folders.final_weights(self._is_sliced)
        return result


def _score(
    suite: str,
    method: str,
    options: Options,
    original: Function,
    trainer: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`evaluate` or `predict`, outside a training."""
    is_asked = "mlflow" in (trainer.args.report_to or ()) and Training.current() is None
    if not (
        later_evaluations.is_wanted(trainer, options)
        or (is_asked and options.log_post_training_metrics)
    ):
        return original(trainer, *args, **kwargs)
    network = TrainState.of(trainer.model).network
    predictions = TrainerPredictions(trainer, network, options)
    is_reported = method == "evaluate" and later_evaluations.lacks_report(trainer)
    with predictions.watching() if is_reported else nullcontext():
        result = original(trainer, *args, **kwargs)
    with Reporter(options.silent).guard(f"the metrics of {method}"):
        metrics, own, prefix = result, "eval", "evaluate"
        if method == "predict":
            given = bind(original, trainer, *args, **kwargs) or {}
            metrics, own = result.metrics, given.get("metric_key_prefix", "test")
            prefix = own
        named = {k.removeprefix(f"{own}_"): v for k, v in metrics.items() if k not in _RENAMED}
        if not later_evaluations.is_wanted(trainer, options):
            later_evaluations.open_run(suite, trainer, options, _settings(trainer.args, network))
        later_evaluations.log(
            trainer, network, options, named, report=predictions.take(), prefix=prefix
        )
    return result


def logged_call(method: str, suite: str) -> Function:
    """What takes the place of one of the Trainer's methods, as `FrontEnd.patch` wants it."""
    return (
        partial(run, TrainerAdapter, suite) if method == "train" else partial(_score, suite, method)
    )


def install(module: ModuleType, front_end: FrontEnd) -> None:
    for method in ("train", "evaluate", "predict"):
        front_end.patch(module.Trainer, method, logged_call(method, front_end.name))
