"""`autolog`: checks the options and switches the integrations on and off."""

import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

# Importing stock resets the flavor's settings, so it must come before ours are made.
import mlflow.paddle  # noqa: F401
from mlflow.exceptions import MlflowException
from mlflow.utils.autologging_utils import (
    AUTOLOGGING_CONF_KEY_IS_GLOBALLY_CONFIGURED,
    AUTOLOGGING_INTEGRATIONS,
    ExceptionSafeClass,  # noqa: F401  (`fit` needs it; without it, stock must take over now)
    autologging_integration,
)

from . import FLAVOR_NAME, integrations
from .faults import Reporter
from .model.model_config import ready_for_saving
from .model.requirements import INSTALL_HINT
from .options import DEFAULT_MODE, DEFAULT_MONITOR, FLAGS_VARIABLE, Options
from .training.observers import console
from .upstream import mlflow_store, version_range

# Nothing could be delivered without it, so this import fails and leaves the work to stock.
mlflow_store.store_opener()


class PaddleMissingError(MlflowException, ImportError):
    """Stock raises ImportError here, and scripts may catch that."""


def autolog(
    log_every_n_epoch: int = 1,
    log_models: bool = True,
    disable: bool = False,
    exclusive: bool = False,
    silent: bool = False,
    registered_model_name: str | None = None,
    extra_tags: Mapping[str, Any] | None = None,
    *,
    log_every_n_step: int | None = None,
    log_datasets: bool = True,
    log_model_signatures: bool = True,
    log_input_examples: bool = False,
    log_post_training_metrics: bool = True,
    checkpoint: bool = False,
    checkpoint_monitor: str = DEFAULT_MONITOR,
    checkpoint_mode: str = DEFAULT_MODE,
    checkpoint_save_best_only: bool = True,
    checkpoint_save_weights_only: bool = False,
    checkpoint_save_freq: str | int = "epoch",
    model_weights: str = "last",
    flush_timeout: float = 30,
    log_visualdl: bool = False,
    live_curves: bool = False,
    disable_for_unsupported_versions: bool = False,
    export_timeout: float = 600,
    checkpoint_save_last: bool = False,
    model_config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    log_evaluation_report: bool = True,
    log_samples: int = 0,
    log_gradients: bool | int = False,
    log_console: bool = False,
    log_code: bool = False,
    log_loops: bool = False,
    export_onnx: bool = False,
    lora_weights: str = "with_base",
) -> None:
    """Log every Paddle training from now on: params, metrics, data sets and the model.

        mlflow.paddle.autolog(registered_model_name="digits")
        model.fit(train_data, eval_data, epochs=10)

    It logs `paddle.Model.fit`, and the trainings of PaddleOCR, PaddleDetection, PaddleClas,
    PaddleSeg, PaddleNLP, PaddleFormers, PaddleTS, PaddleX and propeller. Each call replaces all
    options.

    Args:
        log_every_n_epoch: Log epochs 0, n, 2n and so on.
        log_models: Log the trained model.
        disable: Switch autologging off.
        exclusive: Do not log into runs that you started yourself.
        silent: Give no warnings.
        registered_model_name: Register each model as a new version of this name.
        extra_tags: Add these tags to each run that autologging makes.
        log_every_n_step: Also log training steps 0, n, 2n and so on.
        log_datasets: Record the training and evaluation data as inputs of the run.
        log_model_signatures: Give the model a signature, which is taken from a real batch.
        log_input_examples: Save a few training rows with the model.
        log_post_training_metrics: Log a later `evaluate()` to the run that trained the model.
        checkpoint: Save checkpoints.
        checkpoint_monitor: The metric that decides which weights are best.
        checkpoint_mode: Whether its lowest value ("min") or its highest ("max") is best.
        checkpoint_save_best_only: Keep only the best checkpoint.
        checkpoint_save_weights_only: Leave the optimizer out of checkpoints.
        checkpoint_save_freq: "epoch", or an interval in steps.
        model_weights: Whether the logged model gets the "last" weights or the "best" ones.
        flush_timeout: At the end of a training, stop waiting for the store after this many seconds
            without progress.
        log_visualdl: Copy what is written to VisualDL to MLflow.
        live_curves: Draw learning curves in the notebook during training.
        disable_for_unsupported_versions: Do not log a toolkit whose version is unknown.
        export_timeout: Stop the export after this many seconds, and log a pickle instead.
        checkpoint_save_last: Also keep the newest checkpoint, to resume from.
        model_config: The logged model's defaults for predicting, as `save_model` takes them.
        log_evaluation_report: Log a confusion matrix, scores for each class, or residuals.
        log_samples: Log this many of the evaluation's worst samples, with their predictions.
        log_gradients: Log the norms of gradients and weights. A number is the interval in steps.
        log_console: Log what the script prints.
        log_code: Log the script and the uncommitted changes.
        log_loops: Record training loops that you wrote, without any change to them.
        export_onnx: Give the model an ONNX graph, so that it serves without Paddle.
        lora_weights: What a language model stores after LoRA: the adapter "with_base", one "merged"
            model, or only the "adapter".
    """
    options = Options(**locals()).updated(json.loads(os.environ.get(FLAGS_VARIABLE, "{}")))
    options = ready_for_saving(options)
    if (
        not options.disable
        and "paddle" not in sys.modules
        and not importlib.util.find_spec("paddle")
    ):
        raise PaddleMissingError(INSTALL_HINT)
    if "mlflow.autologging" in (extra_tags or {}):
        Reporter(silent).warn("The tag `mlflow.autologging` is MLflow's own, and is ignored.")
    integrations.disable()
    console.listen_between_trainings(options.log_console and not options.disable)
    _configure(**{**vars(options), "extra_tags": extra_tags and dict(extra_tags)})


def _enable(**options: Any) -> None:
    integrations.enable()


# MLflow's decorator stores the options and undoes earlier patches. It comes second, so that a
# wrong option leaves the settings in force as they are.
_enable.__signature__ = inspect.signature(autolog)  # type: ignore[attr-defined]
version_range.drop(FLAVOR_NAME)  # the entry point has done so, unless it is switched off
_configure = autologging_integration(FLAVOR_NAME)(_enable)
autolog.integration_name = FLAVOR_NAME  # type: ignore[attr-defined]


def follow_parent(options: Mapping[str, Any]) -> None:
    """In a child process, unless it has called `autolog` itself."""
    if not AUTOLOGGING_INTEGRATIONS.get(FLAVOR_NAME):
        autolog(**options)


def follow_global_autolog(arguments: Mapping[str, Any]) -> None:
    """Apply `mlflow.autolog(...)`, unless `mlflow.paddle.autolog` has been called itself."""
    earlier = AUTOLOGGING_INTEGRATIONS.get(FLAVOR_NAME)
    if earlier and not earlier.get(AUTOLOGGING_CONF_KEY_IS_GLOBALLY_CONFIGURED):
        return
    if FLAVOR_NAME not in (arguments.get("exclude_flavors") or ()):
        with Reporter(bool(arguments.get("silent"))).guard("Paddle trainings"):
            autolog(**{name: value for name, value in arguments.items() if name in Options.names()})
            config = AUTOLOGGING_INTEGRATIONS[FLAVOR_NAME]
            config[AUTOLOGGING_CONF_KEY_IS_GLOBALLY_CONFIGURED] = True
