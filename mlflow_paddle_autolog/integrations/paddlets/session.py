"""Translates one `fit` of a PaddleTS model for its `Training`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...internals import paddlets_parts as parts
from ...model.facts import Description, facts_of
from ...model.training_data import class_names
from ...reports.predictions import Report
from ...serving.graphs import Graph
from ...training import Training, new_predictions
from ...training.optimizers import settings_of
from . import forecasting, view

_LABELS = ("future_target", "label")
_NOT_PARAMS = ("optimizer_fn", "optimizer_params", "callbacks")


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


class FitSession:
    """A callback of PaddleTS's: each of its events calls the method `_<event>`, if there is one."""

    def __init__(self, model: Any, training: Training, data: Data, piped: Data | None) -> None:
        self._model, self._training = model, training
        self._data, self._source = data, piped or data
        self._callbacks: list[Any] = []
        self._view: Any = None
        self._inputs: list[str] | None = None
        self._report: Report | None = None

    def join(self, callbacks: list[Any]) -> None:
        """After `History`, which works out the loss, and before the user's, which may raise."""
        self._callbacks = callbacks
        callbacks.insert(1, self)

    def leave(self) -> None:
        self._callbacks[:] = [callback for callback in self._callbacks if callback is not self]

    def __getattr__(self, event: str) -> Callable[..., None]:
        if not event.startswith("on_"):
            raise AttributeError(event)
        handle = getattr(self, event.removeprefix("on"), None)

        def call(*details: Any) -> None:
            if handle is not None:
                with self._training.guard("the training metrics"):
                    handle(*details)

        return call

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
        training, model = self._training, self._model
        self._optimizer = parts.optimizer_of(model)
        monitor, mode = parts.monitor_of(model)
        settings: dict[str, Any] = {}
        with training.guard("the training settings"):
            settings = self._settings()
        if stopping := parts.stopping_of(self._callbacks):
            monitor, mode = stopping.monitor, stopping.mode
            training.follow_best(_key(monitor), mode)
            settings |= {"monitor": _key(monitor), "early_stopping_mode": mode}
        trained = parts.network_of(model)
        self._view = view.view_of(trained)
        training.begin(settings, self._view, self._optimizer, monitor=(_key(monitor), mode))
        kinds = {"recursive_predict": "regression", "predict_proba": "multiclass"}
        self._kind = next((kind for name, kind in kinds.items() if hasattr(model, name)), "auto")
        training.describe(Description(self._kind))

    def train_batch(self, step: Callable[..., Any], batch: Any, *others: Any) -> Any:
        if self._inputs is not None or self._view is None:
            return step(batch, *others)
        self._inputs = []
        # A network of the user's own gets the dictionary that it would get without us.
        is_watched = type(batch) is dict and parts.is_paddlets_own(parts.network_of(self._model))
        watched = view.WatchedBatch(batch) if is_watched else batch
        logs = step(watched, *others)
        with self._training.guard("the model's inputs"):
            read = watched.read if is_watched else batch
            self._inputs = [name for name in batch if name in read and name not in _LABELS]
            self._see([batch[name] for name in self._inputs], others[:1])
        return logs

    def _see(self, tensors: list[Any], labels: Sequence[Any]) -> None:
        self._training.see_batch([dict(zip(self._inputs or (), tensors, strict=True))])
        for context, data in (("train", self._source.train), ("eval", self._source.valid)):
            if data is not None:
                batch = [*tensors, *labels]
                self._training.log_dataset(TSDataset(data), context, batch, len(tensors))

    def _epoch_begin(self, epoch: int, logs: object) -> None:
        self._training.begin_epoch(epoch)

    def _batch_end(self, batch: int, logs: Mapping[str, Any]) -> None:
        self._rate = self._optimizer.get_lr()
        metrics = {"loss_step": float(logs["loss"]), "lr_step": self._rate}
        self._training.step_in_epoch(lambda: metrics)
        self._training.checkpoint_in_epoch(lambda: metrics | {"loss": metrics["loss_step"]})

    def see_predictions(self, outputs: Any, labels: Any) -> None:
        """A forecaster's residuals are in the units that it trained in."""
        with self._training.guard("the evaluation report"):
            if self._kind == "regression" and outputs.ndim == 3 and outputs.shape == labels.shape:
                outputs, labels = (each.reshape(-1, each.shape[2]) for each in (outputs, labels))
            elif self._kind != "multiclass":
                return
            self._report = report = new_predictions(self._training.options, facts_of(self._view))
            if report:
                report.add(outputs, labels)

    def _epoch_end(self, epoch: int, logs: Mapping[str, Any]) -> None:
        metrics = {_key(name): value for name, value in logs.items()}
        scores = {key: metrics.pop(key) for key in list(metrics) if key.startswith("eval_")}
        self._training.epoch(metrics | {"lr": self._rate})
        if scores:
            self._training.evaluation(scores, report=self._report)
        self._training.end_epoch()

    def _description(self) -> Description:
        training, model, name = self._training, self._model, type(self._model).__name__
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
        if others := [type(t).__name__ for t in source.transforms if not forecasting.is_scaler(t)]:
            source = self._data
            training.warn(
                f"The logged model has none of the pipeline's transforms, because it cannot hold "
                f"{', '.join(others)}. It takes the values that `pipeline.transform` gives, scaled "
                "if that scales them, and its forecast needs `pipeline.inverse_transform`."
            )
        time = self._source.first.target.time_index.name
        forecast = forecasting.describe(
            model, self._data.first, self._inputs or (), time, source.transforms
        )
        is_wanted = training.options.log_input_examples
        example = forecasting.example(source.first, forecast) if is_wanted else None
        return Description(self._kind, forecast, example=example)

    def complete(self) -> None:
        if self._view is None:
            return
        training, best_epoch = self._training, None
        if stopping := parts.stopping_of(self._callbacks):
            summary: dict[str, float] = {"early_stopped": int(parts.has_stopped(self._model))}
            if (best_epoch := stopping.best_epoch) is not None:
                summary["best_epoch"] = training.on_run_axis(best_epoch)
                summary["best_value"] = stopping.best_value
            training.summary(summary)
        view.refresh(self._view, parts.network_of(self._model))
        if hasattr(self._view, "predicting"):  # or DeepAR expects to be given the future
            self._view.predicting = True
        training.describe(self._description())
        training.complete(best_epoch)
