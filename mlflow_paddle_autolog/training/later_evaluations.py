"""Sends an evaluation that comes after training to the run that trained the model."""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..model.facts import facts_of
from ..model.state import TrainState
from ..options import Options
from ..reports.predictions import Report
from ..runs.run import Run
from ..runs.tags import SUMMARY, Axis
from .context import Purpose, RunRequest
from .core import Training
from .events import Completed, Evaluated, Metrics, Reported, WeightsChosen

_EVALUATE = "evaluate"


@dataclass
class _Trained:
    run: Run
    front_end: str
    axis: Axis
    weights: bytes = b""  # a sample of the network's, when training ended
    at: int = 0
    model_key: str | None = None  # if the model has those
    lacks_report: bool = True  # of the model's weights

    def note_report(self, _: Reported) -> None:
        self.lacks_report = False


# By the object whose `evaluate` may be called: a `paddle.Model` or a Trainer.
_trained: "weakref.WeakKeyDictionary[object, _Trained]" = weakref.WeakKeyDictionary()


def follow(training: Training, evaluator: object, model: object) -> None:
    """Once `training` has completed, `evaluator`'s evaluations of `model` go to its run."""
    _trained.pop(evaluator, None)
    trained, what = (
        _Trained(training.run, training.front_end, training.context.counter.axis),
        "later evaluations",
    )

    def note_weights(chosen: WeightsChosen) -> None:
        trained.weights = TrainState.of(model).weights_sample()
        if trained.weights == chosen.weights:
            trained.at, trained.model_key = max(chosen.at, 0), chosen.model
        else:
            trained.lacks_report = False

    if training.options.log_post_training_metrics:
        training.events.subscribe(Reported, trained.note_report, what)
        training.events.subscribe(WeightsChosen, note_weights, what)
        training.events.subscribe(Completed, lambda _: _trained.update({evaluator: trained}), what)


def is_wanted(evaluator: object, options: Options) -> bool:
    return options.log_post_training_metrics and evaluator in _trained


def open_run(front_end: str, evaluator: object, options: Options, settings: object) -> None:
    """For an evaluator that has not trained. It gets the active run, or else one of its own."""
    with Training(front_end, options) as training:
        training.log_params(settings)
        _trained[evaluator] = _Trained(training.run, front_end, "step", lacks_report=False)


def lacks_report(evaluator: object) -> bool:
    return evaluator in _trained and _trained[evaluator].lacks_report


def _numbered(prefix: str, metrics: Metrics, run: Run) -> str:
    """From the second evaluation on, with a number, so that each keeps its own keys."""
    if prefix == _EVALUATE:
        run.position.evaluations = count = run.position.evaluations + 1
        return prefix if count == 1 else f"{prefix}_{count}"
    taken, others = run.copy.latest_points(), (f"{prefix}_{n}" for n in itertools.count(2))
    names = itertools.chain([prefix], others)
    return next(name for name in names if not any(f"{name}_{key}" in taken for key in metrics))


def log(
    evaluator: object,
    model: object,
    options: Options,
    metrics: Metrics,
    data: object = None,
    batch: Sequence[Any] = (),
    inputs: int = 1,
    report: Report | None = None,
    prefix: str = _EVALUATE,
) -> None:
    trained = _trained[evaluator]
    request = RunRequest(Purpose.EVALUATION, earlier=trained.run)
    with (
        Training(trained.front_end, options, trained.axis, request) as later,
        later.guard("the evaluation"),
    ):
        prefix = _numbered(prefix, metrics, trained.run)
        named = {f"{prefix}_{name}": value for name, value in metrics.items()}
        state = TrainState.of(model)
        is_same = state.weights_sample() == trained.weights
        later.context.metrics.log(named, 0, SUMMARY, model=trained.model_key if is_same else None)
        later.log_dataset(data, prefix, batch, inputs)
        if report and is_same and trained.lacks_report:
            classes = next(iter(facts_of(state.network).class_lists), None)
            later.events.subscribe(Reported, trained.note_report, "the evaluation report")
            later.events.tell(Evaluated(trained.at, named, report, trained.weights))
            later.events.tell(
                WeightsChosen(trained.at, trained.weights, classes, trained.model_key)
            )
