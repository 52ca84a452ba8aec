"""The callbacks that users can pass to `Model.fit`."""

from collections.abc import Callable
from typing import Any

import paddle

from ... import ranks
from ...faults import Reporter
from ...options import OptionError, Options, options_in_force
from ...training import CurvesWanted, Training, options_for_one_training, warn_of_idle_options
from ...training.observers import live_curves
from ...upstream import paddle_hapi
from ..adapter import complete
from .fit import FitAdapter, in_progress


def _passed_on(method: str) -> Callable[..., None]:
    """A callback's method that calls this one of its adapter."""

    def call(self: "MlflowCallback | _Last", *args: Any, **kwargs: Any) -> None:
        if (adapter := self._adapter) and not adapter.training.is_finished:
            try:
                getattr(adapter, method)(*args, **kwargs)
            except Exception as error:  # not `guard`: this runs several times in every step
                adapter.training.reporter.report("the training metrics", error)
        if self._last:
            getattr(self._last, method)(*args, **kwargs)

    return call


class _Last(paddle.callbacks.Callback):
    """Runs after every other callback."""

    def __init__(self, adapter: FitAdapter, on_end: Callable[[], None]) -> None:
        super().__init__()
        self._adapter, self._on_end, self._last = adapter, on_end, None

    on_epoch_begin = _passed_on("after_epoch_begin")
    on_train_batch_end = _passed_on("after_train_batch_end")
    on_epoch_end = _passed_on("after_epoch_end")
    on_eval_end = _passed_on("after_eval_end")

    def on_train_end(self, logs: Any = None) -> None:
        self._on_end()


class MlflowCallback(paddle.callbacks.Callback):
    """Logs one `fit` as autologging would.

        model.fit(train_data, callbacks=[mlflow.paddle.MlflowCallback(log_every_n_step=10)])

    It takes the options of `autolog` by keyword. If autologging is on too, these options apply to
    this `fit`, and nothing is logged twice.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._changes = options
        self.options_over(Options())
        warn_of_idle_options(options, "callback")
        self._adapter: FitAdapter | None = None
        # Set when `fit` is not Paddle's own, whose list of callbacks we can get to the end of.
        self._last: _Last | None = None
        self._alone: FitAdapter | None = None

    def options_over(self, defaults: Options) -> Options:
        return options_for_one_training(defaults, self._changes)

    def on_train_begin(self, logs: Any = None) -> None:
        self._adapter, self._last = None, None
        options = self.options_over(options_in_force() or Options())
        if options.disable or not ranks.is_logging_rank():
            return
        with Reporter(options.silent).guard("this training"):
            fit = paddle_hapi.fit_locals(self.model) or {}
            adapter = in_progress.get(self.model) or self._start_alone(options, fit)
            if adapter.has_begun:
                return
            self._adapter = adapter
            last = _Last(adapter, self._complete)
            if callback_list := fit.get("cbks"):
                others = [callback for callback in callback_list if callback is not self]
                callback_list.callbacks = [self, *others, last]
            else:
                self._last = last
            adapter.begin(fit, self.params)

    def _start_alone(self, options: Options, fit: dict[str, Any]) -> FitAdapter:
        """Autologging is off, so nothing runs around this `fit`."""
        training = Training(FitAdapter.name, options, FitAdapter.axis)
        self._alone = adapter = FitAdapter(training, {"self": self.model})
        adapter.attach()
        if "cbks" in fit:
            watching = paddle_hapi.on_error_in_fit(self.model, fit["cbks"], self._end_alone)
            adapter.hooks.enter_context(watching)
        return adapter

    def _complete(self) -> None:
        if self._adapter and self._alone:
            complete(self._alone, None)
            self._end_alone(None)
        self._adapter = None

    def _end_alone(self, error: BaseException | None) -> None:
        adapter, self._alone = self._alone, None
        if adapter:
            adapter.hooks.close()
            adapter.training.finish_after(error)

    on_epoch_begin = _passed_on("on_epoch_begin")
    on_train_batch_begin = _passed_on("on_train_batch_begin")
    on_train_batch_end = _passed_on("on_train_batch_end")
    on_epoch_end = _passed_on("on_epoch_end")
    on_eval_begin = _passed_on("on_eval_begin")
    on_eval_batch_begin = _passed_on("on_eval_batch_begin")
    on_eval_batch_end = _passed_on("on_eval_batch_end")
    on_eval_end = _passed_on("on_eval_end")

    def on_train_end(self, logs: Any = None) -> None:
        if self._last:
            self._last.on_train_end(logs)


class LiveCurves(MlflowCallback):
    """Draws the learning curves in the notebook while `fit` runs.

        model.fit(train_data, eval_data, callbacks=[mlflow.paddle.LiveCurves(interval=2)])

    It draws what is logged, so with autologging off it logs the `fit` as `MlflowCallback` does.
    Outside a notebook it does nothing.

    Args:
        interval: The seconds between updates. Each evaluation also updates the curves.
        x: The horizontal axis: "step", "epoch" or "elapsed".
        **options: The options of `autolog`.
    """

    def __init__(self, interval: float = 2.0, x: str | None = None, **options: Any) -> None:
        from ...views.series import AXES

        if (
            isinstance(interval, bool)
            or not isinstance(interval, (int, float))
            or not interval >= 0
        ):
            raise OptionError(f"`interval` takes a number of seconds, not {interval!r}.")
        if x not in (None, *AXES):
            raise OptionError(f"`x` takes one of {AXES}, not {x!r}.")
        super().__init__(**options)
        self._interval, self._x = interval, x

    def on_train_begin(self, logs: Any = None) -> None:
        if self.model in in_progress or live_curves.can_show(self.options_over(Options()).silent):
            super().on_train_begin(logs)
        if training := Training.current():
            training.events.tell(CurvesWanted(self._interval, self._x))
