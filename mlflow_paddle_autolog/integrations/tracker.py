"""`Tracker`: logging from a training loop of your own."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import fields
from types import TracebackType
from typing import Any

import paddle

from ..flavor.contents import NetworkWriter
from ..flavor.model_folder import Environment
from ..flavor.pauses import give_way
from ..flavor.saving import write_explicit
from ..flavor.state import Trainee
from ..flavor.summary import layer_table, parameter_counts
from ..internals import paddle_core
from ..options import OptionError, Options
from ..tracking import endings, ranks, values
from ..tracking.checkpoints import Checkpointer
from ..tracking.optimizers import optimizer_params
from .patching import options_for_one_training, options_in_force, start_recording


class _Silent:
    """Stands in on every rank but the first, and when logging is disabled."""

    run_id = None

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


def _snapshot(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, because the loop may go on to change a running total in place."""
    copies = {}
    for name, value in metrics.items():
        if isinstance(value, (list, tuple)) and len(value) == 1:
            value = value[0]
        if isinstance(value, paddle.Tensor) and values.holds_one_number(value):
            copies[name] = value.detach().clone()
        else:
            copies[name] = value if (number := values.to_number(value)) is None else number
    return copies


class _Session:
    def __init__(self, tracker: "Tracker") -> None:
        self._trainee, self._optimizer = tracker._trainee, tracker._optimizer
        self._planned_steps = tracker._total_steps
        self.recorder = recorder = start_recording(
            "Tracker", tracker._options, axis="step", run_name=tracker._run_name
        )
        self._checkpoints = self._trainee and Checkpointer(recorder, self._trainee)
        self._first_step = recorder.state.steps
        self._last_seen: dict[str, int] = {}
        self._first_logged: int | None = None
        self._rate_logged_at: int | None = None
        self.log_params(tracker._params or {})
        with recorder.guard("the optimizer's settings"):
            if self._optimizer is not None:
                recorder.log_params(optimizer_params(self._optimizer))
        with recorder.guard("the model's size"):
            counts = parameter_counts(self._trainee.network) if self._trainee else {}
            recorder.log_params({**counts, "world_size": ranks.world_size()})

    @property
    def run_id(self) -> str | None:
        return self.recorder.run_id

    def log_params(self, params: Any) -> None:
        with self.recorder.guard("params"):
            self.recorder.log_params(params)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        with self.recorder.guard("tags"):
            self.recorder.set_tags(tags)

    def log(self, metrics: Mapping[str, Any], step: int | None) -> None:
        recorder, checkpoints = self.recorder, self._checkpoints
        give_way()
        step = recorder.state.steps if step is None else step
        recorder.state.steps = max(recorder.state.steps, step + 1)
        recorder.progress = step + 1 - self._first_step, self._planned_steps
        with recorder.guard("metrics"):
            metrics = dict(values.flatten(metrics))
            is_new_step, self._rate_logged_at = step != self._rate_logged_at, step
            if self._optimizer is not None and is_new_step:
                metrics.setdefault("lr", paddle_core.learning_rate(self._optimizer))
            if due := self._due(metrics, step):
                recorder.activate_run()
                recorder.deferred.add(self._log_held, _snapshot(due), step)
            if checkpoints and is_new_step and checkpoints.is_due(step):
                checkpoints.after_step(metrics, step, None)
            elif checkpoints and checkpoints.judges_at_once(metrics):
                checkpoints.after_epoch(metrics, step, None)

    def _due(self, metrics: dict[str, Any], step: int) -> dict[str, Any]:
        """Thins what comes at every step. What comes now and then might never hit a multiple."""
        if not (every := self.recorder.options.log_every_n_step):
            return metrics
        if self._first_logged is None:
            self._first_logged = step
        seen = self._last_seen
        never = step if step == self._first_logged else -math.inf
        due = {
            k: v for k, v in metrics.items() if step % every == 0 or step - seen.get(k, never) > 1
        }
        seen.update(dict.fromkeys(metrics, step))
        return due

    def _log_held(self, metrics: Mapping[str, Any], step: int, time: int) -> None:
        with self.recorder.guard("metrics"):
            self.recorder.log_metrics(metrics, step, time=time)

    def log_eval(self, metrics: Mapping[str, Any], step: int | None, dataset: str | None) -> None:
        recorder = self.recorder
        step = max(recorder.state.steps - 1, 0) if step is None else step
        with recorder.guard("evaluation metrics"):
            prefix = "eval_" if dataset is None else f"eval_{dataset}_"
            named = {prefix + name: value for name, value in values.flatten(metrics)}
            recorder.log_metrics(named, step)
            if self._checkpoints:
                self._checkpoints.after_epoch(named, step, None)
            recorder.save_position()
            recorder.evaluated()

    def log_model(self, name: str, registered_name: str | None, settings: dict[str, Any]) -> None:
        recorder, trainee, checkpoints = self.recorder, self._trainee, self._checkpoints
        assert trainee and checkpoints
        checkpoints.conclude()
        environment = Environment(
            **{f.name: settings.pop(f.name, None) for f in fields(Environment)}
        )
        signature, example, metadata = (
            settings.pop(key, None) for key in ("signature", "input_example", "metadata")
        )
        writer = NetworkWriter(
            trainee.model or trainee.network,
            recorder.reporter.warn,
            settings.pop("training", False),
            trainee.optimizer,
            checkpoints.best_weights,
            options=settings,
        )

        def write(folder: Any) -> None:
            contents = write_explicit(
                folder, writer, None, signature, example, metadata, environment
            )
            with recorder.guard("the layer table"):
                recorder.log_text(
                    "model_summary.txt", layer_table(trainee.network, contents.sample)
                )

        step = recorder.state.steps - 1 if checkpoints.best_at is None else checkpoints.best_at
        recorder.log_model(write, step, name=name, registered_name=registered_name)

    def finish(self, status: str) -> None:
        if self._checkpoints and status == "FINISHED":
            self._checkpoints.conclude()
        self.recorder.finish(status)


def _checked_step(step: Any) -> int | None:
    if step is not None and not isinstance(step, numbers.Integral):
        raise TypeError(f"`step` takes an integer, not {step!r}.")
    return None if step is None else int(step)


def _checked_mapping(metrics: Any) -> Mapping[str, Any]:
    if not isinstance(metrics, Mapping):
        raise TypeError(f"Expected a dictionary of names and values, not {type(metrics).__name__}.")
    return metrics


class Tracker:
    """Logs a training loop of your own, into the active run or a new one.

        with mlflow.paddle.Tracker(model=net, optimizer=opt, params={"seed": 0}) as tracker:
            for step, (x, y) in enumerate(loader):
                ...
                tracker.log({"loss": loss}, step=step)
            tracker.log_eval({"f1": f1}, dataset="dev")
            tracker.log_model(input_example=x)

    Args:
        model: A `paddle.nn.Layer`, for checkpoints and `log_model`.
        optimizer: Its settings become params, and its rate the metric `lr`.
        params: May be nested.
        run_name: For a run that the tracker makes.
        total_steps: Lets live curves show the time remaining.
        options: `autolog`'s. Those of an earlier `autolog` call are the defaults.
    """

    def __init__(
        self,
        model: Any = None,
        optimizer: Any = None,
        params: Any = None,
        *,
        run_name: str | None = None,
        total_steps: int | None = None,
        **options: Any,
    ) -> None:
        defaults = options_in_force() or Options()
        defaults = defaults.with_default_monitor("eval_loss", defaults.checkpoint_mode)
        self._options = options_for_one_training(defaults, options)
        if model is None and (options.get("checkpoint") or options.get("model_weights") == "best"):
            raise OptionError("Checkpoints and the best weights need `model`.")
        self._trainee = None if model is None else Trainee.of(model, optimizer)
        self._optimizer = self._trainee.optimizer if self._trainee else optimizer
        self._params, self._run_name, self._total_steps = params, run_name, total_steps
        self._started: Any = None
        self._is_finished = False

    def _session(self) -> Any:
        """Started by the first call that needs it."""
        if self._is_finished:
            raise RuntimeError("This Tracker has finished. Make a new one to log more.")
        if self._started is None:
            is_on = ranks.is_logging_rank() and not self._options.disable
            self._started = _Session(self) if is_on else _Silent()
        return self._started

    @property
    def run_id(self) -> str | None:
        """None while the store has not made the run, and on ranks that do not log."""
        return (self._started or self._session()).run_id

    def __enter__(self) -> "Tracker":
        self._session()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.finish(endings.status_after(error))

    def log(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log tensors, NumPy values or numbers. Without `step`, each call is the next step."""
        self._session().log(_checked_mapping(metrics), _checked_step(step))

    def log_eval(
        self, metrics: Mapping[str, Any], step: int | None = None, dataset: str | None = None
    ) -> None:
        """Log as `eval_<name>` or `eval_<dataset>_<name>`, by default at the latest step."""
        self._session().log_eval(_checked_mapping(metrics), _checked_step(step), dataset)

    def log_params(self, params: Any) -> None:
        self._session().log_params(params)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        self._session().set_tags(_checked_mapping(tags))

    def log_model(
        self,
        input_example: Any = None,
        *,
        name: str = "model",
        registered_model_name: str | None = None,
        **settings: Any,
    ) -> None:
        """Log the model through the journal. `settings` are `save_model`'s."""
        if self._trainee is None:
            raise OptionError("There is no model to log: pass `model` to the Tracker.")
        self._session().log_model(
            name, registered_model_name, {**settings, "input_example": input_example}
        )

    def finish(self, status: str = "FINISHED") -> None:
        """End the recording and wait for delivery. Leaving the `with` block does this."""
        if status not in ("FINISHED", "FAILED", "KILLED"):
            raise OptionError(f"`status` takes FINISHED, FAILED or KILLED, not {status!r}.")
        if not self._is_finished:
            session, self._is_finished = self._session(), True
            session.finish(status)
