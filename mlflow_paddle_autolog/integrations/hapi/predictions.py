"""Collects what the network predicts in one evaluation, for its report."""

from typing import Any

from ...internals import paddle_core, paddle_hapi
from ...model.facts import NetworkFacts, facts_of
from ...options import Options
from ...training import new_predictions


def facts_of_model(model: Any) -> NetworkFacts:
    return facts_of(paddle_core.unwrap(model.network), model)


class PredictionWatch:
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
