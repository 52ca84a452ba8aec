"""Logs the report of the evaluation whose weights become the model."""

import math
import re
import weakref
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...journal.operations import Points
from ...model.model_config import read_config
from ...options import Options
from ...reports.findings import Findings, NoReport, as_array
from ...reports.predictions import Predictions, ReportKind
from ...runs.run import Run
from ...runs.tags import SUMMARY
from .. import media
from ..context import Context
from ..events import Evaluated, Reported, WeightsChosen
from ..outcomes import Outcome, note
from . import drawing

if TYPE_CHECKING:
    from ...model.facts import NetworkFacts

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
    return ReportKind(name, is_known and not graph.activation, facts.ignored_label, graph.classes)


# By run: a sample of the weights that its report describes, if this process has logged that.
_described: "weakref.WeakKeyDictionary[Run, bytes | None]" = weakref.WeakKeyDictionary()


class Reports:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._held: list[Evaluated] = []
        context.events.subscribe(WeightsChosen, self._choose, _WHAT)
        if is_wanted(context.options):
            context.events.subscribe(Evaluated, self._hold, _WHAT)

    def _hold(self, event: Evaluated) -> None:
        if event.report is not None and not event.report.is_unclear:
            drawing.start()
            self._held = [h for h in self._held if h.at != event.at and h.at in event.candidates]
            self._held.append(event)

    def _choose(self, chosen: WeightsChosen) -> None:
        run, held, self._held = self._context.recording.run, self._held, []
        is_own = run.copy.metric_owners.is_autologs
        points = run.copy.latest_points().items()
        earlier = {k: p.step for k, p in points if k.startswith(f"{FOLDER}/") and is_own(k)}
        had_report, logged = bool(earlier) or run in _described, []
        for each in reversed(held):
            if each.at == chosen.at if chosen.weights is None else each.weights == chosen.weights:
                with suppress(NoReport):
                    assert each.report
                    logged = self._log(each.report.findings(chosen.classes), each.at, chosen.model)
                    _described[run] = chosen.weights
                break
        is_still_right = not logged and chosen.weights and _described.get(run) == chosen.weights
        if had_report and not is_still_right:
            self._mark_outdated(earlier, logged, chosen.at)

    def _log(self, found: Findings, at: int, model: str | None) -> list[str]:
        """Returns the keys and the paths of what it has logged."""
        context, is_whole = self._context, self._context.options.log_evaluation_report
        names = [name for name in found.charts if is_whole or name.startswith("samples/")]
        charts = {f"{FOLDER}/{name}": found.charts[name] for name in names}
        drawing.log_charts(context, charts, "the pictures of the evaluation")
        if is_whole:
            names += [*found.metrics, *found.tables]
            metrics = {f"{FOLDER}/{name}": value for name, value in found.metrics.items()}
            context.metrics.log_aside(metrics, at, SUMMARY, model)
            for name, table in found.tables.items():
                rows = zip(*table.values(), strict=True)
                context.recording.log_text(f"{FOLDER}/{name}", media.as_csv(list(table), rows))
        if found.samples:
            note(Outcome.SAMPLES)
            names.append("samples/worst.json")
            samples = media.as_table(found.samples)
            media.log_table(context.recording, f"{FOLDER}/{names[-1]}", samples, "own")
        context.events.tell(Reported())
        return [f"{FOLDER}/{name}" for name in names]

    def _mark_outdated(self, earlier: dict[str, int], logged: list[str], at: int) -> None:
        """A run's metric cannot be deleted, and many stores delete no file."""
        context, axis = self._context, self._context.counter.axis
        if blanks := {key: math.nan for key in earlier if key not in logged}:
            step = max(at, *earlier.values())
            points = Points(time=context.recording.now(), step=step, values=blanks)
            context.recording.log_points(points, SUMMARY)
        files = ", ".join(name.removeprefix(f"{FOLDER}/") for name in logged if "." in name)
        text = (
            f"is described by {files}.\nAny other file here describes an earlier model."
            if files
            else "has no report.\nThe files here describe an earlier model."
        )
        context.recording.log_text(
            f"{FOLDER}/README.txt", f"The run's newest model, of {axis} {at}, {text}\n"
        )
