"""A callback for loops that follow PaddleSeg's iteration protocol."""

from collections.abc import Mapping
from typing import Any

from ...faults import Reporter
from ...options import Options
from ...training import status_after
from ...training.tracker import Tracker


class PaddleSegCallback:
    """Logs a training loop that calls PaddleSeg's callbacks.

        with mlflow.paddle.PaddleSegCallback(input_example=images) as callback:
            callbacks = CallbackList([callback])
            ...

    PaddleSeg does not tell its callbacks when a training fails. The `with` block lets this one see
    the error. Without it, the run of a failed training is only ended when the process exits.

    Args:
        input_example: A batch of images. With one, the model is logged when training ends.
        **options: The options of `autolog`. `log_every_n_step` defaults to the loop's `log_iters`.
    """

    def __init__(self, input_example: Any = None, **options: Any) -> None:
        self._logs_model = Options().updated(options).log_models and input_example is not None
        self._example, self._options = input_example, options
        self._tracker: Tracker | None = None
        self.model = self.optimizer = None
        self.params: Mapping[str, Any] = {}

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_optimizer(self, optimizer: Any) -> None:
        self.optimizer = optimizer

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Any = None) -> None:
        self._end("FAILED")
        options = {"log_every_n_step": self.params.get("log_iters"), **self._options}
        total = self.params.get("total_iters") or self.params.get("iters")
        self._tracker = Tracker(
            self.model, self.optimizer, self.params, total_steps=total, **options
        ).__enter__()

    def on_iter_begin(self, iter: int, logs: Any = None) -> None:
        pass

    def on_iter_end(self, iter: int, logs: Mapping[str, Any] | None = None) -> None:
        if self._tracker is None:
            return
        logs = logs or {}
        trained = {k: v for k, v in logs.items() if not k.startswith(("eval_", "val_"))}
        evaluated = {k.partition("_")[2]: v for k, v in logs.items() if k not in trained}
        self._tracker.log(trained, iter)
        if evaluated:
            self._tracker.log_eval(evaluated, iter)

    def on_train_end(self, logs: Any = None) -> None:
        if self._tracker and self._logs_model and self.model is not None:
            with Reporter(self._options.get("silent", False)).guard("the model"):
                self._tracker.log_model(self._example)
        self._end("FINISHED")

    def _end(self, status: str) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker:
            tracker.finish(status)

    def __enter__(self) -> "PaddleSegCallback":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._end(status_after(error))
