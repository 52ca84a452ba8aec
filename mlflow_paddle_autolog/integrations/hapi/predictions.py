"""Collects what the network predicts in one evaluation, for its report."""

from dataclasses import replace
from typing import Any

from ...internals import paddle_hapi
from ...options import Options
from ...reports.predictions import Task
from ...training import new_predictions, task_of


def task_of_model(model: Any) -> Task:
    task = task_of(paddle_hapi.loss_of(model))
    is_told_by_metric = task.kind is None and paddle_hapi.has_accuracy(model)
    return replace(task, kind="multiclass") if is_told_by_metric else task


class PredictionWatch:
    def __init__(self, model: Any, options: Options) -> None:
        self.report = new_predictions(options, task_of_model(model))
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
