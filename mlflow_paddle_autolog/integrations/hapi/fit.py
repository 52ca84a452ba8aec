"""Translates one `Model.fit` for its `Training`.

Each event comes twice: before the user's callbacks, which may raise and must not cost a finished
epoch, and as `after_*` once they and the scheduler have had their turn.
"""

import weakref
from collections.abc import Container
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import paddle

from ... import ranks
from ...reports.predictions import Predictions
from ...training import Ending, Result, SharedKey, expect_report, later_evaluations
from ...upstream import paddle_core, paddle_hapi
from ..adapter import Adapter
from .passes import Pass, PredictionWatch, add, facts_of_model, keys_added_by

Logs = dict[str, Any]


class EarlyStoppingWatch:
    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self._evaluations = callback.stopped_epoch  # it counts evaluations, across fits
        self._has_judged = self._has_fired = False
        self._best_epoch: int | None = None

    def params(self) -> dict[str, Any]:
        callback = self._callback
        params = {n: getattr(callback, n) for n in ("monitor", "patience", "min_delta", "baseline")}
        return params | {
            "early_stopping_mode": "max" if callback.monitor_op is np.greater else "min"
        }

    def after_evaluation(self, epoch: int) -> None:
        callback = self._callback
        if callback.stopped_epoch != self._evaluations:
            self._evaluations, self._has_judged = callback.stopped_epoch, True
            self._has_fired |= callback.wait_epoch >= callback.patience
            if callback.wait_epoch == 0:
                self._best_epoch = epoch

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"early_stopped": int(self._has_fired)}
        if self._has_judged:
            metrics[SharedKey("stopped_epoch")] = self._callback.stopped_epoch
            metrics[SharedKey("best_value")] = self._callback.best_value
        if self._best_epoch is not None:
            metrics["best_epoch"] = self._best_epoch
        return metrics


def _batch_size_of(loader: Any) -> int | None:
    sampler = getattr(loader, "batch_sampler", None)
    return getattr(sampler, "batch_size", None) or getattr(loader, "batch_size", None)


def _fit_params(model: paddle.Model, fit: Logs) -> Logs:
    """From the loaders, since `fit` ignores its own arguments when it is given a `DataLoader`."""
    loader = fit.get("train_loader")
    sampler = getattr(loader, "batch_sampler", None)
    draws_at_random = "Random" in type(getattr(sampler, "sampler", None)).__name__
    loss = paddle_hapi.loss_of(model)
    loss_name = getattr(loss, "__name__", None) or type(loss).__name__
    params = {
        **{n: fit.get(n) for n in ("epochs", "eval_freq", "accumulate_grad_batches", "num_iters")},
        "batch_size": _batch_size_of(loader),
        "eval_batch_size": _batch_size_of(fit.get("eval_loader")),
        "shuffle": draws_at_random or getattr(sampler, "shuffle", None),
        "drop_last": getattr(sampler, "drop_last", None),
        "num_workers": getattr(loader, "num_workers", None),
        "loss_name": None if loss is None else loss_name,
        "amp_level": paddle_hapi.amp_level_of(model),
    }
    return {name: value for name, value in params.items() if value is not None}


def _step_metrics(train: Pass, values: list[Any], rate: float) -> Logs:
    metrics = train.named(values)
    add(metrics, "lr", rate)
    return {f"{name}_step": value for name, value in metrics.items()}


# The fits that are being recorded, by model.
in_progress: "weakref.WeakKeyDictionary[paddle.Model, FitAdapter]" = weakref.WeakKeyDictionary()


class FitAdapter(Adapter):
    name, axis = "paddle.Model", "epoch"

    def attach(self) -> None:
        """`MlflowCallback` finds it by its model, and tells it the rest."""
        training, self.has_begun = self.training, False
        self._model = model = self.subject
        self._optimizer = paddle_hapi.optimizer_of(model)
        self._inputs = paddle_hapi.input_names(model)
        self._early_stopping: EarlyStoppingWatch | None = None
        self._timings: dict[str, float] = {}
        self._data_logged: set[str] = set()
        self._predictions: PredictionWatch | None = None
        later_evaluations.follow(training, model, model)
        training.events.subscribe(Ending, lambda _: self._stop_watching(), "the evaluation report")
        training.events.subscribe(Ending, lambda _: self._log_timings(), "the last points")
        in_progress[model] = self
        self.hooks.callback(in_progress.pop, model, None)

    def begin(self, fit: Logs, callback_params: Logs) -> None:
        self.has_begun, training = True, self.training
        self._fit = fit = {"epochs": callback_params.get("epochs"), **fit}
        if (steps := callback_params.get("steps")) and fit["epochs"]:
            training.number_steps(total=fit.get("num_iters") or steps * fit["epochs"])
        fit["epochs"] = self.arguments.get("epochs") or fit["epochs"]  # `num_iters` overwrites it
        callbacks = fit.get("cbks", ())
        self._added_ever = keys_added_by(callbacks)
        self._added_now: dict[str, set[str]] = {prefix: set() for prefix in self._added_ever}
        with training.guard("early stopping"):
            if stoppers := [c for c in callbacks if isinstance(c, paddle.callbacks.EarlyStopping)]:
                self._early_stopping = EarlyStoppingWatch(stoppers[0])
                training.log_params(self._early_stopping.params())
        settings = None
        with training.guard("the training settings"):
            settings = _fit_params(self._model, fit)
        data = {context: fit.get(f"{context}_loader") for context in ("train", "eval")}
        training.begin(settings, self._model, data=data)
        if fit.get("eval_loader") is not None:
            with training.guard("the evaluation report"):
                expect_report(training.options, facts_of_model(self._model))

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch, self._train = self.training.begin_epoch(epoch), Pass(self._model, "train")
        self._epoch_metrics: Logs = {}
        self._reading_time = self._batch_time = 0.0

    def after_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch_began = self._batch_began = perf_counter()

    def on_train_batch_begin(self, step: int, logs: Logs) -> None:
        self._reading_time += perf_counter() - self._batch_began
        if step == 0:
            self._train.start(logs)

    def on_train_batch_end(self, step: int, logs: Logs) -> None:
        self._batch_time += perf_counter() - self._batch_began
        train = self._train
        train.after_batch(step, logs)
        self._rate = paddle_core.learning_rate(self._optimizer)
        self.training.log_batch(partial(_step_metrics, train, train.values, self._rate))
        if step == 0:
            self._log_data(train, "train")
        if train.batch:
            self.training.see_batch(train.batch[: len(self._inputs)], self._inputs)

    def _log_data(self, current: Pass, context: str) -> None:
        if context not in self._data_logged:
            self._data_logged.add(context)
            loader = self._fit.get(f"{context}_loader")
            if context == "train" and _batch_size_of(loader) is None:
                self.training.log_params({"batch_size": current.samples})
            self.training.log_dataset(loader, context, current.batch or (), len(self._inputs))

    def after_train_batch_end(self, step: int, logs: Logs) -> None:
        self.training.end_batch()
        self._batch_began = perf_counter()

    def _named_for_epoch(
        self, metrics: Logs, prefix: str = "", stocks: Container[str] = ()
    ) -> Logs:
        keys = (SharedKey(prefix + name) if name in stocks else prefix + name for name in metrics)
        return {
            add(self._epoch_metrics, k, v): v for k, v in zip(keys, metrics.values(), strict=True)
        }

    def _added(self, finished: Pass, logs: Logs, prefix: str = "") -> Logs:
        known = self._added_now[prefix], self._added_ever[prefix]
        added = finished.added_by_callbacks(logs, *known) if finished.steps else {}
        return self._named_for_epoch(added, prefix, added)

    def _results(self, finished: Pass, prefix: str = "") -> Logs:
        return self._named_for_epoch(finished.results_and_counters(), prefix, finished.stocks_keys)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        seconds, train = perf_counter() - self._epoch_began, self._train
        self.training.log_epoch(self._results(train))
        if train.steps:
            self._timings = {
                "lr": self._rate,
                "epoch_time": seconds,
                "samples_per_sec": train.samples * ranks.world_size() / seconds,
                "batch_cost": self._batch_time / train.steps,
                "reader_cost": self._reading_time / train.steps,
            }

    def _log_timings(self) -> None:
        """After the user's callbacks, so that an `lr` of theirs keeps its key, as in stock."""
        timings, self._timings = self._timings, {}
        if timings:
            self.training.log_epoch(self._named_for_epoch(timings))

    def after_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.training.log_epoch(self._added(self._train, logs))
        self._log_timings()
        if self._fit.get("eval_loader") is None or epoch % self._fit["eval_freq"]:
            self.training.end_epoch()

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._eval = Pass(self._model, "eval")
        self.training.begin_evaluation()
        with self.training.guard("the evaluation report"):
            self._predictions = PredictionWatch(self._model, self.training.options)

    def _stop_watching(self) -> Predictions | None:
        watch, self._predictions = self._predictions, None
        if watch:
            watch.stop()
        return watch.report if watch else None

    def on_eval_batch_begin(self, step: int, logs: Logs) -> None:
        if step == 0:
            self._eval.start(logs)

    def on_eval_batch_end(self, step: int, logs: Logs) -> None:
        self._eval.after_batch(step, logs)
        self._log_data(self._eval, "eval")
        if batch := self._eval.batch:
            self.training.see_batch(batch[: len(self._inputs)], self._inputs)
        if self._predictions:
            with self.training.guard("the evaluation report"):
                self._predictions.after_batch(batch)

    def on_eval_end(self, logs: Logs) -> None:
        scores = self._results(self._eval, "eval_")
        self.training.log_eval(scores, report=self._stop_watching())

    def after_eval_end(self, logs: Logs) -> None:
        self.training.log_eval(self._added(self._eval, logs, "eval_"))
        if self._early_stopping:
            self._early_stopping.after_evaluation(self._epoch)
        self.training.end_epoch()

    def result(self) -> Result:
        return Result(summary=self._early_stopping.metrics() if self._early_stopping else {})
