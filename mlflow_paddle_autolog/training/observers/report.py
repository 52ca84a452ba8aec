"""Logs the report of the evaluation whose weights become the model."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...model.model_config import read_config
from ...options import Options
from ...reports.findings import NoReport, as_array
from ...reports.predictions import Predictions, Report, ReportKind
from ...runs.meanings import SUMMARY
from .. import media
from ..events import Completing, Evaluated
from ..media import as_csv
from . import drawing

if TYPE_CHECKING:
    from ...model.facts import NetworkFacts
    from ..core import Training
    from ..network import TrainedNetwork

FOLDER = "evaluation"
_WHAT = "the evaluation report"
_OF_LOGITS = re.compile(r"logit|sigmoid|multi_?label")


def is_wanted(options: Options) -> bool:
    return bool(options.log_evaluation_report or options.log_samples)


def new_predictions(options: Options, facts: "NetworkFacts") -> Predictions | None:
    """Something to `add` an evaluation's outputs to, or None if no report is wanted."""
    told = read_config(options.model_config).get("task", "auto")
    judge = partial(_kind_of, facts, told)
    return Predictions(judge, options.log_samples) if is_wanted(options) else None


def expect_report(options: Options, facts: "NetworkFacts") -> None:
    """Say that an evaluation is to come, so that its pictures need not wait for matplotlib."""
    if is_wanted(options) and (facts.has_accuracy or facts.loss.endswith(("loss", "entropy"))):
        drawing.start()


def _kind_of(facts: "NetworkFacts", told: str, outputs: Any) -> ReportKind:
    """The model's task, as its first outputs show the network. The exporter has yet to see it."""
    from ...model.task_detection import detect_task, with_meanings
    from ...serving.graphs import Graph, spec_of

    first, shape = as_array(outputs[:4]), [-1, *outputs.shape[1:]]
    sums_to_one = first.ndim > 1 and shape[1] > 1 and np.allclose(first.sum(axis=1), 1, atol=1e-3)
    inputs = facts.batch.specs() if facts.batch else [spec_of("x", shape, "float32")]
    activation = "softmax" if sums_to_one and first.min() >= 0 else None
    graph = Graph("graph", inputs, [spec_of("y", shape, "float32")], activation=activation)
    graph = with_meanings(graph, facts)
    task, is_sure = detect_task(facts, graph, told)
    if task.head.misfit(graph):  # the model ignores it too
        task, is_sure = detect_task(facts, graph)
    name = task.head.name if is_sure or task.head.name == "segmentation" else None
    is_known = bool(_OF_LOGITS.search(facts.loss)) or facts.known.kind != "auto"
    name = "regression" if name == "forecast" else name
    return ReportKind(name, is_known and not graph.activation, facts.ignored_label)


class _Held(NamedTuple):
    at: int
    weights: bytes | None
    report: Report


class Reports:
    def __init__(self, training: "Training") -> None:
        self._training = training
        self._held: list[_Held] = []
        self.network: TrainedNetwork | None = None
        self.has_logged = False
        if is_wanted(training.options):
            training.subscribe(Evaluated, self._hold, _WHAT)
            training.subscribe(Completing, self._choose, _WHAT)

    def _hold(self, event: Evaluated) -> None:
        if event.report is not None and not event.report.is_unclear:
            drawing.start()
            weights = self.network.trainee.weights_sample() if self.network else None
            may_be_logged = self._training.may_be_logged
            self._held = [h for h in self._held if h.at != event.at and may_be_logged(h.at)]
            self._held.append(_Held(event.at, weights, event.report))

    def _choose(self, event: Completing) -> None:
        held, self._held = self._held, []
        for at, weights, report in reversed(held):
            if at == event.at if event.weights is None else weights == event.weights:
                self.log(report, event.classes, at, self._training.models.expected)
                return

    def log(
        self, report: Report, classes: Sequence[Any] | None, at: int, model: str | None
    ) -> None:
        training = self._training
        try:
            found = report.findings(classes)
        except NoReport:
            return
        self.has_logged, is_whole = True, training.options.log_evaluation_report
        names = [name for name in found.charts if is_whole or name.startswith("samples/")]
        charts = {f"{FOLDER}/{name}": found.charts[name] for name in names}
        drawing.log_charts(training, charts, "the pictures of the evaluation")
        if is_whole:
            metrics = {f"{FOLDER}/{name}": value for name, value in found.metrics.items()}
            training.metrics.log_aside(metrics, at, SUMMARY, model)
            for name, table in found.tables.items():
                rows = zip(*table.values(), strict=True)
                training.log_text(f"{FOLDER}/{name}", as_csv(list(table), rows))
        if found.samples:
            media.log_table(
                training.recording,
                f"{FOLDER}/samples/worst.json",
                media.as_table(found.samples),
                "own",
            )
