"""The logging options, checked when they are given."""

import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.utils.autologging_utils import AUTOLOGGING_INTEGRATIONS

from . import FLAVOR_NAME

# `mlflow-paddle run` leaves its flags here, as JSON, so that they outlast the script's own call.
FLAGS_VARIABLE = "_MLFLOW_PADDLE_RUN_FLAGS"
# The options that child processes begin with. children/path/sitecustomize.py reads it.
CHILDREN_VARIABLE = "_MLFLOW_PADDLE_CHILDREN"
MOST_SAMPLES = 1000


class OptionError(MlflowException, ValueError):
    """A wrong option. Other flavors raise either base class, so it is both."""

    def __init__(self, message: str) -> None:
        MlflowException.__init__(self, message, error_code=INVALID_PARAMETER_VALUE)


class NotGiven(str):
    """A default that equals its text, but can be told from the same text given by the user."""


DEFAULT_MONITOR = NotGiven("eval_loss_mean")
DEFAULT_MODE = NotGiven("min")


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_seconds(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) >= 0


_Rule = tuple[Callable[[Any], bool], str]
_SWITCH: _Rule = (lambda v: v in (True, False), "True or False")
_RULES: dict[str, _Rule] = {
    "log_every_n_epoch": (_is_count, "a positive integer"),
    "log_every_n_step": (lambda v: v is None or _is_count(v), "a positive integer or None"),
    "registered_model_name": (lambda v: v is None or _is_name(v), "a name or None"),
    "extra_tags": (lambda v: v is None or isinstance(v, Mapping), "a dictionary or None"),
    "checkpoint_monitor": (_is_name, "the key of a metric"),
    "checkpoint_mode": (lambda v: v in ("min", "max"), "'min' or 'max'"),
    "checkpoint_save_freq": (
        lambda v: v == "epoch" or _is_count(v),
        "'epoch' or a positive number of steps",
    ),
    "model_weights": (lambda v: v in ("last", "best"), "'last' or 'best'"),
    "lora_weights": (
        lambda v: v in ("with_base", "merged", "adapter"),
        "'with_base', 'merged' or 'adapter'",
    ),
    "model_config": (
        lambda v: v is None or isinstance(v, (Mapping, str, os.PathLike)),
        "a dictionary, a file or None",
    ),
    "log_samples": (
        lambda v: v == 0 or (_is_count(v) and v <= MOST_SAMPLES),
        f"a number of samples from 0 to {MOST_SAMPLES}",
    ),
    "log_gradients": (
        lambda v: v in (True, False) or _is_count(v),
        "True, False or a positive number of steps",
    ),
    "export_timeout": (_is_seconds, "a number of seconds, 0 or more"),
    "flush_timeout": (_is_seconds, "a number of seconds, 0 or more"),
}


@dataclass(frozen=True)
class Options:
    log_every_n_epoch: int = 1
    log_models: bool = True
    disable: bool = False
    exclusive: bool = False
    silent: bool = False
    registered_model_name: str | None = None
    extra_tags: Mapping[str, Any] | None = None
    log_every_n_step: int | None = None
    log_datasets: bool = True
    log_model_signatures: bool = True
    log_input_examples: bool = False
    log_post_training_metrics: bool = True
    checkpoint: bool = False
    checkpoint_monitor: str = DEFAULT_MONITOR
    checkpoint_mode: str = DEFAULT_MODE
    checkpoint_save_best_only: bool = True
    checkpoint_save_weights_only: bool = False
    checkpoint_save_freq: str | int = "epoch"
    model_weights: str = "last"
    flush_timeout: float = 30
    log_visualdl: bool = False
    live_curves: bool = False
    disable_for_unsupported_versions: bool = False
    export_timeout: float = 600
    checkpoint_save_last: bool = False
    model_config: Mapping[str, Any] | str | os.PathLike[str] | None = None
    log_evaluation_report: bool = True
    log_samples: int = 0
    log_gradients: bool | int = False
    log_console: bool = False
    log_code: bool = False
    log_loops: bool = False
    export_onnx: bool = False
    lora_weights: str = "with_base"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            accepts, wanted = _RULES.get(name, _SWITCH)
            if not accepts(value):
                raise OptionError(f"`{name}` takes {wanted}, not {value!r}.")

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    def given(self) -> dict[str, Any]:
        """The arguments that make these options again."""
        return {k: v for k, v in vars(self).items() if not isinstance(v, NotGiven)}

    def updated(self, changes: Mapping[str, Any]) -> "Options":
        for name in changes:
            if name not in self.names():
                raise OptionError(f"`{name}` is not an option. There are: {', '.join(vars(self))}.")
        return replace(self, **changes)


def options_in_force() -> Options | None:
    """Those of the last `autolog` call. None while autologging is off."""
    config = AUTOLOGGING_INTEGRATIONS.get(FLAVOR_NAME)
    if not config or config["disable"]:
        return None
    return Options(**{name: config[name] for name in Options.names() if name in config})
