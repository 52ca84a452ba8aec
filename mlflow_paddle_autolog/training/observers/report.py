"""Logs the report of the evaluation whose weights become the model."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...options import Options
from ...reports.findings import Unclear
from ...reports.predictions import Predictions, Report, Task
from ...runs.meanings import SUMMARY
from .. import media
from ..events import Completing, Evaluated
from ..tables import as_csv
from . import drawing

if TYPE_CHECKING:
    from ..core import Training
    from ..network import TrainedNetwork

FOLDER = "evaluation"
_WHAT = "the evaluation report"
_OF_CLASSES = re.compile(r"cross_?entropy|^nll_?loss$|^ce_?loss$|focal")
_OF_LOGITS = re.compile(r"logit|sigmoid|multi_?label")


def is_wanted(options: Options) -> bool:
    return bool(options.log_evaluation_report or options.log_samples)


def new_predictions(options: Options, task: Task) -> Predictions | None:
    """Something to `add` an evaluation's outputs to, or None if no report is wanted."""
    expect_report(options, task)
    return Predictions(task, options.log_samples) if is_wanted(options) else None


def expect_report(options: Options, task: Task) -> None:
    """Say that an evaluation is to come, so that its pictures need not wait for matplotlib."""
    if is_wanted(options) and task.kind:
        drawing.start()


def task_of(loss: Any) -> Task:
    """What a loss, which is a layer or a function, says about the network's outputs."""
    from ...flavor.usage import loss_name, task_of_loss

    name = loss_name(getattr(loss, "func", loss))
    kind = task_of_loss(name) or ("multiclass" if _OF_CLASSES.search(name) else None)
    ignored = getattr(loss, "keywords", {}).get("ignore_index", getattr(loss, "ignore_index", None))
    return Task(kind, bool(_OF_LOGITS.search(name)), ignored if isinstance(ignored, int) else None)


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
        except Unclear:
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
