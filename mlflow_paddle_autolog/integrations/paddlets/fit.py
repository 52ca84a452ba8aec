"""Translates the `fit` of PaddleTS's deep models, and that of its `Pipeline`."""

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ...model.facts import Description, facts_of
from ...model.training_data import class_names
from ...reports.predictions import Report
from ...serving.graphs import Graph
from ...training import Result, Rule, new_predictions
from ...training.optimizers import settings_of
from ...upstream import paddlets_parts as parts
from ..adapter import Adapter, Arguments, Function, bind
from ..front_end import FrontEnd
from . import inspection

_LABELS = ("future_target", "label")
_NOT_PARAMS = ("optimizer_fn", "optimizer_params", "callbacks")

# The arguments of the `fit` of the pipeline that is being fitted.
_piping: ContextVar[Arguments | None] = ContextVar("piping", default=None)


class TSDataset:
    """One or several of PaddleTS's, which have no length, as a data set of their time steps."""

    def __init__(self, data: Any) -> None:
        self.series = data if isinstance(data, list) else [data]

    def __len__(self) -> int:
        return sum(len(each.target or each.observed_cov) for each in self.series)


@dataclass(frozen=True)
class Data:
    """What a `fit` was given, and the transforms between that and the model."""

    train: Any
    valid: Any
    transforms: Sequence[Any] = ()

    @property
    def first(self) -> Any:
        return self.train[0] if isinstance(self.train, list) else self.train


def _key(name: str) -> str:
    return re.sub("^val_0_", "eval_", name)


def _named(setting: Any) -> Any:
    """A function or a metric by its bare name, in a list too."""
    if isinstance(setting, list):
        return list(map(_named, setting))
    if callable(setting) or " at 0x" in repr(setting):
        return getattr(setting, "__name__", type(setting).__name__)
    return setting


def _data_in(given: Arguments) -> tuple[Any, Any]:
    """The training and the validation data. A classifier takes lists, with labels between."""
    train, valid = (
        given.get(name, given.get(f"{name}s")) for name in ("train_tsdataset", "valid_tsdataset")
    )
    return train, valid


def _piped_to(model: object) -> Data | None:
    if (piping := _piping.get()) is None:
        return None
    transforms, last_step = parts.steps_of(piping["self"])
    return Data(*_data_in(piping), transforms) if last_step is model else None


class PaddleTSAdapter(Adapter):
    axis = "epoch"

    def attach(self) -> None:
        self._model = model = self.subject
        self._data = Data(*_data_in(self.arguments))
        self._source = _piped_to(model) or self._data
        self._callbacks: list[Any] = []
        self._view: Any = None
        self._inputs: list[str] | None = None
        self._report: Report | None = None
        self.hooks.enter_context(parts.on_callbacks(model, self._join))
        self.hooks.enter_context(parts.around_batches(model, self._train_batch))
        self.hooks.enter_context(parts.on_evaluation(model, self._see_predictions))

    def _join(self, callbacks: list[Any]) -> None:
        """After `History`, which works out the loss, and before the user's, which may raise."""
        self._callbacks = callbacks
        self.join(lambda: callbacks, 1)

    def _settings(self) -> dict[str, Any]:
        found = settings_of(self._model).items()
        settings = {name: _named(value) for name, value in found if name not in _NOT_PARAMS}
        settings["model_class"] = type(self._model).__name__
        if transforms := self._source.transforms:
            settings["transforms"] = [type(transform).__name__ for transform in transforms]
        for column, role in self._data.first.columns.items():
            settings.setdefault(f"{role}_cols", []).append(column)
        if static := self._data.first.static_cov:
            settings["static_cov_cols"] = list(static)
        return settings | {"freq": self._data.first.freq}

    def _train_begin(self, logs: object) -> None:
        training, model = self.training, self._model
        self._optimizer = parts.optimizer_of(model)
        monitor, mode = parts.monitor_of(model)
        settings: dict[str, Any] = {}
        with training.guard("the training settings"):
            settings = self._settings()
        if stopping := parts.stopping_of(self._callbacks):
            monitor, mode = stopping.monitor, stopping.mode
            settings |= {"monitor": _key(monitor), "early_stopping_mode": mode}
        trained = parts.network_of(model)
        self._view = inspection.view_of(trained)
        rule = Rule(_key(monitor), mode)
        training.begin(
            settings, self._view, self._optimizer, rule=rule, ends_with_best=bool(stopping)
        )
        kinds = {"recursive_predict": "regression", "predict_proba": "multiclass"}
        self._kind = next((kind for name, kind in kinds.items() if hasattr(model, name)), "auto")
        training.describe(Description(self._kind))

    def _train_batch(self, step: Function, batch: Any, *others: Any) -> Any:
        if self._inputs is not None or self._view is None:
            return step(batch, *others)
        self._inputs = []
        # A network of the user's own gets the dictionary that it would get without us.
        is_watched = type(batch) is dict and parts.is_paddlets_own(parts.network_of(self._model))
        watched = inspection.WatchedBatch(batch) if is_watched else batch
        logs = step(watched, *others)
        with self.training.guard("the model's inputs"):
            read = watched.read if is_watched else batch
            self._inputs = [name for name in batch if name in read and name not in _LABELS]
            self._see([batch[name] for name in self._inputs], others[:1])
        return logs

    def _see(self, tensors: list[Any], labels: Sequence[Any]) -> None:
        self.training.see_batch([dict(zip(self._inputs or (), tensors, strict=True))])
        for context, data in (("train", self._source.train), ("eval", self._source.valid)):
            if data is not None:
                batch = [*tensors, *labels]
                self.training.log_dataset(TSDataset(data), context, batch, len(tensors))

    def _epoch_begin(self, epoch: int, logs: object) -> None:
        self.training.begin_epoch(epoch)

    def _batch_end(self, batch: int, logs: Mapping[str, Any]) -> None:
        self._rate = self._optimizer.get_lr()
        metrics = {"loss_step": float(logs["loss"]), "lr_step": self._rate}
        self.training.log_batch(lambda: metrics)
        self.training.end_batch()

    def _see_predictions(self, outputs: Any, labels: Any) -> None:
        """A forecaster's residuals are in the units that it trained in."""
        with self.training.guard("the evaluation report"):
            if self._kind == "regression" and outputs.ndim == 3 and outputs.shape == labels.shape:
                outputs, labels = (each.reshape(-1, each.shape[2]) for each in (outputs, labels))
            elif self._kind != "multiclass":
                return
            self._report = report = new_predictions(self.training.options, facts_of(self._view))
            if report:
                report.add(outputs, labels)

    def _epoch_end(self, epoch: int, logs: Mapping[str, Any]) -> None:
        metrics = {_key(name): value for name, value in logs.items()}
        scores = {key: metrics.pop(key) for key in list(metrics) if key.startswith("eval_")}
        self.training.log_epoch(metrics | {"lr": self._rate})
        if scores:
            self.training.log_eval(scores, report=self._report)
        self.training.end_epoch()

    def _description(self) -> Description:
        training, model, name = self.training, self._model, type(self._model).__name__
        bare = Description(self._kind, graph=Graph(classes=class_names(parts.classes_of(model))))
        if not training.options.log_models:
            return bare
        if not parts.is_plain_forecaster(model):
            training.warn(
                f"The logged model is the network of {name} alone: it takes the tensors "
                f"{self._inputs} and gives the network's outputs, not what `predict` makes of them."
            )
            return bare
        source = self._source
        if others := [type(t).__name__ for t in source.transforms if not inspection.is_scaler(t)]:
            source = self._data
            training.warn(
                f"The logged model has none of the pipeline's transforms, because it cannot hold "
                f"{', '.join(others)}. It takes the values that `pipeline.transform` gives, scaled "
                "if that scales them, and its forecast needs `pipeline.inverse_transform`."
            )
        time = self._source.first.target.time_index.name
        forecast = inspection.describe(
            model, self._data.first, self._inputs or (), time, source.transforms
        )
        is_wanted = training.options.log_input_examples
        example = inspection.example(source.first, forecast) if is_wanted else None
        return Description(self._kind, forecast, example=example)

    def result(self) -> Result | None:
        if self._view is None:
            return None
        stopping = parts.stopping_of(self._callbacks)
        inspection.refresh(self._view, parts.network_of(self._model))
        if hasattr(self._view, "predicting"):  # or DeepAR expects to be given the future
            self._view.predicting = True
        return Result(
            stopping.best_epoch if stopping else None,
            description=self._description(),
            summary={"early_stopped": int(parts.has_stopped(self._model))} if stopping else {},
        )


def _fit_pipeline(original: Function, *args: Any, **kwargs: Any) -> Any:
    before = _piping.set(bind(original, *args, **kwargs))
    try:
        return original(*args, **kwargs)
    finally:
        _piping.reset(before)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    if module.__name__ == "paddlets.pipeline":
        front_end.wrap(module.Pipeline, "fit", _fit_pipeline)
        return
    models = [value for value in vars(module).values() if isinstance(value, type)]
    for kind in {base for model in models for base in model.__mro__}:
        if "fit" in vars(kind) and parts.trains_with_callbacks(kind):
            front_end.record(kind, "fit", PaddleTSAdapter)
