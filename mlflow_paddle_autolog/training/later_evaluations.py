"""Sends an evaluation that comes after training to the run that trained the model."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..model.facts import facts_of
from ..model.state import TrainState
from ..options import Options
from ..reports.predictions import Report
from ..runs.meanings import SUMMARY
from ..runs.run import Run
from .core import Training
from .events import Completed, Metrics
from .lifecycle import Purpose, RunRequest


class _Trained(NamedTuple):
    run: Run
    front_end: str
    model_key: str | None
    weights: bytes
    lacks_report: bool  # of these weights, which are the model's


# By the object whose `evaluate` may be called: a `paddle.Model` or a Trainer.
_trained: "weakref.WeakKeyDictionary[object, _Trained]" = weakref.WeakKeyDictionary()


def follow(training: Training, evaluator: object, model: Any) -> None:
    """Once `training` has completed, `evaluator`'s evaluations of `model` go to its run."""
    _trained.pop(evaluator, None)

    def remember(_: Completed) -> None:
        # With the best weights logged, the model that is evaluated is not the logged one.
        is_logged = training.options.model_weights == "last"
        _trained[evaluator] = _Trained(
            training.recording.run,
            training.front_end,
            training.models.expected if is_logged else None,
            TrainState.of(model).weights_sample(),
            is_logged and not training.observers.reports.has_logged,
        )

    if training.options.log_post_training_metrics:
        training.subscribe(Completed, remember, "later evaluations")


def is_wanted(evaluator: object, options: Options) -> bool:
    return options.log_post_training_metrics and evaluator in _trained


def lacks_report(evaluator: object) -> bool:
    return _trained[evaluator].lacks_report


def log(
    evaluator: object,
    model: Any,
    options: Options,
    metrics: Metrics,
    data: object = None,
    batch: Sequence[Any] = (),
    inputs: int = 1,
    report: Report | None = None,
) -> None:
    run, front_end, model_key, weights, _ = trained = _trained[evaluator]
    request = RunRequest(Purpose.EVALUATION, earlier=run)
    with Training(front_end, options, run=request) as later, later.guard("the evaluation"):
        run.position.evaluations = count = run.position.evaluations + 1
        prefix = "evaluate" if count == 1 else f"evaluate_{count}"
        named = {f"{prefix}_{name}": value for name, value in metrics.items()}
        trainee = TrainState.of(model)
        is_same = trainee.weights_sample() == weights
        later.metrics.log(named, 0, SUMMARY, model=model_key if is_same else None)
        later.log_dataset(data, prefix, batch, inputs)
        if report and is_same and trained.lacks_report:
            reports = later.observers.reports
            classes = next(iter(facts_of(trainee.network).class_lists), None)
            reports.log(report, classes, max(run.position.epochs - 1, 0), model_key)
            _trained[evaluator] = trained._replace(lacks_report=not reports.has_logged)
