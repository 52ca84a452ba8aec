"""What runs in place of `Model.fit` and `Model.evaluate`."""

import inspect
from collections.abc import Callable
from typing import Any

import paddle
from mlflow.utils.autologging_utils import ExceptionSafeClass

from ...faults import Reporter
from ...internals import paddle_hapi
from ...options import Options
from ...training import Training, later_evaluations
from .callbacks import MlflowCallback, sessions
from .passes import Pass, PredictionWatch
from .session import FitSession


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


def _bind(original: Callable[..., Any], *args: Any, **kwargs: Any) -> inspect.BoundArguments | None:
    try:
        return inspect.signature(original).bind(*args, **kwargs)
    except TypeError:
        return None  # Paddle will say what is wrong with the call


def _callbacks_in(call: inspect.BoundArguments) -> list[Any]:
    given = call.arguments.get("callbacks") or []
    return list(given) if isinstance(given, (list, tuple)) else [given]


def _call_with(
    callbacks: list[Any],
    original: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    place = list(inspect.signature(original).parameters).index("callbacks")
    if len(args) > place:
        return original(*args[:place], callbacks, *args[place + 1 :], **kwargs)
    return original(*args, **{**kwargs, "callbacks": callbacks})


def fit(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if (call := _bind(original, *args, **kwargs)) is None:
        return original(*args, **kwargs)
    model, callbacks = call.args[0], _callbacks_in(call)
    own = [callback for callback in callbacks if isinstance(callback, MlflowCallback)]
    for callback in own:
        options = callback.options_over(options)
    if options.disable:
        return original(*args, **kwargs)
    with Training("paddle.Model", options, axis="epoch") as training:
        session = None
        with training.guard("this training"):
            session = sessions[model] = FitSession(model, training, call.arguments.get("epochs"))
        if session is None:
            return original(*args, **kwargs)
        try:
            result = _call_with(
                callbacks if own else [*callbacks, _Injected()], original, args, kwargs
            )
        finally:
            sessions.pop(model, None)
        session.complete()
        return result


def evaluate(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = _bind(original, *args, **kwargs)
    if call is None or not later_evaluations.is_wanted(model := call.args[0], options):
        return original(*args, **kwargs)
    evaluation = _Evaluation(model, options, is_whole=call.arguments.get("num_iters") is None)
    try:
        result = _call_with([*_callbacks_in(call), evaluation], original, args, kwargs)
    finally:
        if evaluation.predictions:
            evaluation.predictions.stop()
    if evaluation.run.steps:
        later_evaluations.log(
            model,
            model,
            options,
            evaluation.run.results(),
            call.arguments["eval_data"],
            batch=evaluation.run.batch or (),
            inputs=len(paddle_hapi.input_names(model)),
            report=evaluation.predictions.report if evaluation.predictions else None,
        )
    return result
