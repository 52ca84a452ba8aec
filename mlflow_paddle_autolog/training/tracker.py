"""`Tracker`: logging from a training loop of your own."""

import numbers
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from .. import ranks
from ..model.state import TrainState, optimizers_by_name
from ..options import NotGiven, OptionError, Options, options_in_force
from ..runs.params import flatten
from ..upstream import mlflow_store
from .artifacts import ArtifactCalls, checked_step
from .context import RunRequest
from .core import Training
from .lifecycle import options_for_one_training, status_after, warn_of_idle_options
from .media import file_name
from .models import LoggedModelInfo

# With the thread that made each.
_unfinished: "weakref.WeakKeyDictionary[Tracker, threading.Thread]" = weakref.WeakKeyDictionary()


def _checked_mapping(metrics: Any) -> Mapping[str, Any]:
    if type(metrics) is not dict and not isinstance(metrics, Mapping):
        raise TypeError(f"Expected a dictionary of names and values, not {type(metrics).__name__}.")
    return metrics


class Tracker(ArtifactCalls):
    """Logs a training loop of your own, into the active run or a new one.

        with mlflow.paddle.Tracker(model=net, optimizer=opt, params={"seed": 0}) as tracker:
            for step, (x, y) in enumerate(loader):
                ...
                tracker.log({"loss": loss}, step=step)
            tracker.log_eval({"f1": f1}, dataset="dev")
            tracker.log_model(input_example=x)

    Args:
        model: The `paddle.nn.Layer` for checkpoints and `log_model`, or several in a list or a
            dictionary.
        optimizer: Its settings become params, and its learning rate the metric `lr`. If you give
            several in a list or a dictionary, each has its name in its keys.
        params: Your own params. Nested ones get dotted names, and secrets are left out.
        run_name: The name of the run, if the tracker makes one.
        total_steps: With this, live curves can show the time that remains.
        **options: The options of `autolog`. An earlier `autolog` call sets their defaults.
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
        if "checkpoint_monitor" not in defaults.given():
            defaults = defaults.updated({"checkpoint_monitor": NotGiven("eval_loss")})
        self._options = options_for_one_training(defaults, options)
        warn_of_idle_options(options, "Tracker", "log_samples")
        saves = options.get("checkpoint") or options.get("checkpoint_save_last")
        if model is None and (saves or options.get("model_weights") == "best"):
            raise OptionError("Checkpoints and the best weights need `model`.")
        if not (run_name is None or isinstance(run_name, str)):
            raise TypeError(f"`run_name` takes a string, not {run_name!r}.")
        if not (total_steps is None or isinstance(total_steps, numbers.Real)):
            raise TypeError(f"`total_steps` takes a number, not {total_steps!r}.")
        if isinstance(params, (str, numbers.Number)):
            raise TypeError(
                f"`params` takes names and values, as a dictionary does, not {params!r}."
            )
        optimizers_by_name(optimizer)  # raises for what is none
        self._state = None if model is None else TrainState.together(model)
        self._model, self._optimizer = model, optimizer
        self._params, self._run_name, self._total_steps = params, run_name, total_steps
        self._opened: Training | None = None
        self._is_entered = self._has_started = self._is_finished = False
        _unfinished[self] = threading.current_thread()

    @staticmethod
    def is_in_use() -> bool:
        """Whether this thread has made one that has not finished, and may not have started."""
        return bool(_unfinished) and threading.current_thread() in list(_unfinished.values())

    def _training(self) -> Training | None:
        """Started by the first call that needs it. None where this tracker does not log."""
        if self._is_finished:
            raise RuntimeError("This Tracker has finished. Make a new one to log more.")
        if not self._has_started:
            if ranks.is_logging_rank() and not self._options.disable:
                self._start()
            self._has_started = True
        return self._opened

    def _start(self) -> None:
        training = Training(
            "Tracker", self._options, run=RunRequest(name=self._run_name, names_by="script")
        )
        self._opened, self._has_started = training, True
        if not self._is_entered:
            training.end_with_script()
        # The user's step numbers are the run's own, as those of a resumed training are.
        before, total = training.context.counter.place(0), self._total_steps
        training.number_steps(resumed_at=before, total=total and before + total)
        self.log_params(self._params or {})
        training.begin(
            {"world_size": ranks.world_size()}, self._model, self._optimizer, expects_model=False
        )

    @property
    def run_id(self) -> str | None:
        """The run's id. It is None on ranks that do not log, and until the store makes the run.

        With `MLFLOW_PADDLE_OFFLINE`, a run that the store has not made has a temporary id instead.
        """
        training = self._opened if self._has_started else self._training()
        return training.run_id if training else None

    def __enter__(self) -> "Tracker":
        self._is_entered = True
        self._training()
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.finish(status_after(error))

    def log(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log tensors, NumPy values or numbers. Without `step`, each call is the next step."""
        metrics, step = _checked_mapping(metrics), checked_step(step)
        if training := self._training():
            training.log(metrics, training.context.counter.next_free_step if step is None else step)

    def log_eval(
        self, metrics: Mapping[str, Any], step: int | None = None, dataset: str | None = None
    ) -> None:
        """Log as `eval_<name>` or `eval_<dataset>_<name>`, by default at the run's latest step."""
        metrics, step = _checked_mapping(metrics), checked_step(step)
        if training := self._training():
            with training.guard("evaluation metrics"):
                prefix = "eval_" if dataset is None else f"eval_{dataset}_"
                named = {prefix + name: value for name, value in flatten(metrics)}
                latest = training.context.counter.latest_run_step
                training.log_eval(named, latest if step is None else step)

    def log_params(self, params: Any) -> None:
        """Log more params. Nested ones get dotted names, and secrets are left out."""
        if training := self._training():
            with training.guard("params"):
                if withheld := training.context.recording.log_params(params):
                    training.warn(
                        f"The params {withheld} look like secrets, so they are left out or masked. "
                        "Log one that is none with `mlflow.log_param`.",
                        topic="secret params",
                    )

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Set tags on the run."""
        tags = _checked_mapping(tags)
        if training := self._training():
            with training.guard("tags"):
                training.context.recording.set_given_tags(tags)

    def _network_for(self, model: Any, name: str | None) -> tuple[Any, str]:
        """The network that `log_model` is asked for, and its name."""
        parts = self._state.parts if self._state else {}
        if model is None and self._state is None:
            raise OptionError("There is no model to log: pass `model` here or to the Tracker.")
        if model is None and self._state and not parts:
            model = self._state.model or self._state.network
        elif model is None or isinstance(model, str):
            model = parts.get(str(name if model is None else model))
        if model is None:
            raise OptionError(f"Say which network to log: `model` takes it, or one of {[*parts]}.")
        network = TrainState.of(model).network
        own = [key for key, part in parts.items() if part is network]
        return model, name or (file_name(own[0]).replace(".", "_") if own else "model")

    def log_model(
        self,
        input_example: Any = None,
        *,
        name: str | None = None,
        registered_model_name: str | None = None,
        model: Any = None,
        **settings: Any,
    ) -> LoggedModelInfo | None:
        """Log a model, without waiting for the store.

        Args:
            input_example: A batch to export and check with, and to infer the signature from.
            name: By default "model", or the network's name if the tracker has several.
            registered_model_name: Register the model as a new version of this name.
            model: Which of the tracker's networks to log, or its name. It may also be any other
                network.
            **settings: The other arguments of `save_model`.

        Returns:
            The `ModelInfo`. It is None on ranks that do not log, and for weights that diverged.
        """
        if callable(getattr(input_example, "parameters", None)):
            raise OptionError("The first argument is the example. Pass the network as `model=`.")
        model, name = self._network_for(model, name)
        mlflow_store.check_call("model", "create", {"name": name})
        self._options.updated({"registered_model_name": registered_model_name})
        if (training := self._training()) is None:
            return None
        settings["input_example"] = input_example
        return training.log_model(model, name, registered_model_name, settings)

    def finish(self, status: str = "FINISHED") -> None:
        """End the recording and wait for delivery. Leaving the `with` block does this."""
        if status not in ("FINISHED", "FAILED", "KILLED"):
            raise OptionError(f"`status` takes FINISHED, FAILED or KILLED, not {status!r}.")
        if not self._is_finished:
            training, self._is_finished = self._training(), True
            _unfinished.pop(self, None)
            if training:
                training.finish(status)
