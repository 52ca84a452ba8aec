"""What runs in place of `Model.fit` and `Model.evaluate`."""

from functools import partial
from typing import Any

import paddle
from mlflow.utils.autologging_utils import ExceptionSafeClass

from ...faults import Reporter
from ...options import Options
from ...training import later_evaluations
from ...upstream import paddle_hapi
from ..adapter import Arguments, Function, bind, call_with, run
from .callbacks import MlflowCallback
from .fit import FitAdapter
from .passes import Pass, PredictionWatch


# MLflow checks that whatever a patch adds to the user's arguments has this metaclass.
class _Injected(MlflowCallback, metaclass=ExceptionSafeClass):
    pass


class _Evaluation(paddle.callbacks.Callback, metaclass=ExceptionSafeClass):
    def __init__(self, model: Any, options: Options, is_whole: bool) -> None:
        super().__init__()
        self.run = Pass(model, "eval")
        self._reporter = Reporter(options.silent)
        self.predictions: PredictionWatch | None = None
        if is_whole and later_evaluations.lacks_report(model):
            with self._reporter.guard("the evaluation report"):
                self.predictions = PredictionWatch(model, options)

    def on_eval_batch_begin(self, step: int, logs: Any = None) -> None:
        if step == 0:
            with self._reporter.guard("the evaluation"):
                self.run.start(logs)

    def on_eval_batch_end(self, step: int, logs: Any = None) -> None:
        with self._reporter.guard("the evaluation"):
            self.run.after_batch(step, logs)
        if self.predictions:
            with self._reporter.guard("the evaluation report"):
                self.predictions.after_batch(self.run.batch)


def _callbacks_in(arguments: Arguments) -> list[Any]:
    given = arguments.get("callbacks") or []
    return list(given) if isinstance(given, (list, tuple)) else [given]


class _PatchedFit(FitAdapter):
    @classmethod
    def options_for(cls, options: Options, arguments: Arguments) -> Options:
        for callback in _callbacks_in(arguments):
            if isinstance(callback, MlflowCallback):
                options = callback.options_over(options)
        return options

    def attach(self) -> None:
        super().attach()
        callbacks = _callbacks_in(self.arguments)
        if not any(isinstance(callback, MlflowCallback) for callback in callbacks):
            self.arguments["callbacks"] = [*callbacks, _Injected()]


fit = partial(run, _PatchedFit, "")


def evaluate(options: Options, original: Function, *args: Any, **kwargs: Any) -> Any:
    given = bind(original, *args, **kwargs)
    if given is None or not later_evaluations.is_wanted(model := args[0], options):
        return original(*args, **kwargs)
    evaluation = _Evaluation(model, options, is_whole=given.get("num_iters") is None)
    try:
        changes = {"callbacks": [*_callbacks_in(given), evaluation]}
        result = call_with(changes, original, *args, **kwargs)
    finally:
        if evaluation.predictions:
            evaluation.predictions.stop()
    if evaluation.run.steps:
        later_evaluations.log(
            *(model, model, options, evaluation.run.results(), given["eval_data"]),
            batch=evaluation.run.batch or (),
            inputs=len(paddle_hapi.input_names(model)),
            report=evaluation.predictions.report if evaluation.predictions else None,
        )
    return result
