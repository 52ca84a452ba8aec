"""What one pass over the data yields: its metrics and, for an evaluation, its predictions."""

import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import cache
from types import CodeType
from typing import Any, ClassVar

import numpy as np

from ... import ranks
from ...model.facts import NetworkFacts, facts_of
from ...options import Options
from ...training import new_predictions
from ...upstream import paddle_core, paddle_hapi

_HOOKS_WITH_LOGS = ("on_train_batch_end", "on_epoch_end", "on_eval_batch_end", "on_eval_end")


def add(metrics: dict[str, Any], name: str, value: Any) -> str:
    """Returns the key, which is not `name` if that was taken."""
    while name in metrics:
        name += "_2"
    metrics[name] = value
    return name


def keys_added_by(callbacks: Iterable[Any]) -> dict[str, set[str]]:
    """By prefix, the keys that these callbacks' code has been seen to put in `logs`.

    Kept between fits: writing the integer that is still there from the last one cannot be seen.
    """
    hooks = (getattr(c, name, None) for c in callbacks for name in _HOOKS_WITH_LOGS)
    return _keys_added_by_code(frozenset(getattr(hook, "__code__", None) for hook in hooks))


@cache
def _keys_added_by_code(code: frozenset[CodeType | None]) -> dict[str, set[str]]:
    return {"": set(), "eval_": set()}


def _is_float(value: Any) -> bool:
    return isinstance(value, (float, np.floating))


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


class Pass:
    _alive: ClassVar["weakref.WeakSet[Pass]"] = weakref.WeakSet()
    _alive_lock = threading.Lock()

    def __init__(self, model: Any, mode: str) -> None:
        self._model = model
        self._mode = mode
        self._names = paddle_hapi.metric_names(model)
        self._has_loss = bool(paddle_hapi.loss_of(model))
        self._thread = threading.current_thread()
        self.stocks_keys = ("loss", "step", "batch_size", *self._names)
        self._paddles_keys = set(self.stocks_keys)
        # Trainings in other threads write their metrics into the same `logs`.
        with Pass._alive_lock:
            for other in (other for other in Pass._alive if other._thread is not self._thread):
                other._paddles_keys.update(self._names)
                self._paddles_keys.update(other._names)
            Pass._alive.add(self)
        self.values: list[Any] = []
        self._loss_sums: list[float] = []
        self._logs_before: dict[str, Any] = {}
        self._last_step = self._last_size = 0
        self.batch: list[Any] | None = None
        self.samples = self.steps = 0

    def start(self, logs: dict[str, Any]) -> None:
        """Call from inside the loop, before its first batch."""
        self._loop = paddle_hapi.EpochLoop(self._model)
        # An equal copy changes nothing for anyone, and shows when the same number is written again.
        for key, value in dict(logs).items():
            if _is_float(value) and key not in self._paddles_keys:
                logs[key] = value * type(value)(1)
        self._logs_before = dict(logs)

    def after_batch(self, step: int, logs: Mapping[str, Any]) -> None:
        self.batch, values, size = self._loop.read()
        self.values = values = [logs[name] for name in self._names] if values is None else values
        self._last_step = step
        self._last_size = size = size or logs["batch_size"] // ranks.world_size()
        self.samples += size
        self.steps += 1
        if self._has_loss:
            sums = self._loss_sums = self._loss_sums or [0.0] * len(values[0])
            for index, loss in enumerate(values[0]):
                sums[index] += loss * size

    def named(self, values: list[Any]) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        pairs = list(zip(self._names, values, strict=False))
        # Of two metrics with one name, Paddle shows the last.
        for name, value in pairs[::-1] if len(set(self._names)) < len(pairs) else pairs:
            add(metrics, name, _first(value))
        if len(self._loss_sums) > 1:
            for index, loss in enumerate(values[0]):
                add(metrics, f"loss_{index}", loss)
        return metrics

    def results(self) -> dict[str, Any]:
        metrics = self.named(self.values)
        if self._loss_sums:
            add(metrics, "loss_mean", sum(self._loss_sums) / self.samples)
        for index, total in enumerate(self._loss_sums if len(self._loss_sums) > 1 else ()):
            add(metrics, f"loss_{index}_mean", total / self.samples)
        return metrics

    def results_and_counters(self) -> dict[str, Any]:
        if not self.steps:
            return {}
        metrics = self.results()
        size = paddle_hapi.global_batch_size(
            self._model, self._mode, self._last_size, ranks.world_size()
        )
        add(metrics, "step", self._last_step)
        add(metrics, "batch_size", size)
        return metrics

    def added_by_callbacks(
        self, logs: Mapping[str, Any], in_this_fit: set[str], in_any_fit: set[str]
    ) -> dict[str, Any]:
        """What the user's callbacks put in `logs`, as opposed to what earlier trainings left."""
        entries = {k: v for k, v in dict(logs).items() if k not in self._paddles_keys}
        in_this_fit.update(k for k, v in entries.items() if self._logs_before.get(k, self) is not v)
        in_any_fit |= in_this_fit
        return {
            key: _first(value)
            for key, value in entries.items()
            if key in (in_this_fit if _is_float(value) else in_any_fit)
        }


def facts_of_model(model: Any) -> NetworkFacts:
    return facts_of(paddle_core.unwrap(model.network), model)


class PredictionWatch:
    """Collects what the network predicts in one evaluation, for its report."""

    def __init__(self, model: Any, options: Options) -> None:
        self.report = new_predictions(options, facts_of_model(model))
        self._model = model
        self._batches = paddle_hapi.EvaluatedBatches(model) if self.report else None

    def after_batch(self, batch: list[Any] | None) -> None:
        if not (self.report and self._batches):
            return
        outputs, labels = self._batches.take()
        if len(outputs) == len(labels) == 1 and hasattr(outputs[0], "shape"):
            inputs = zip(paddle_hapi.input_names(self._model), batch or (), strict=False)
            self.report.add(outputs[0], labels[0], dict(inputs))
        else:
            self.report = None

    def stop(self) -> None:
        if self._batches:
            self._batches.stop()
