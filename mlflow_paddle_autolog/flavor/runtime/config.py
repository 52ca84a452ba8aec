"""The settings of a loaded model: its `model_config`, and the `params` of one prediction."""

import logging
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

from .errors import refuse

Config = dict[str, Any]
_Rule = tuple[Callable[[Any], object], str]

# As a param, it leaves the choice to `model_config`. MLflow wants a default for every param.
AS_CONFIGURED = "default"
PARAMS = ("output", "top_k", "threshold")


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _one_of(*names: str) -> _Rule:
    return lambda value: isinstance(value, str) and value in names, ", ".join(names)


_COUNT: _Rule = (lambda value: _is_integer(value) and value > 0, "a positive integer")
_SETTINGS: dict[str, tuple[Any, _Rule]] = {
    "device": (
        "auto",
        (lambda value: re.fullmatch(r"auto|cpu|gpu(:\d+)?", str(value)), "auto, cpu or gpu:N"),
    ),
    "threads": (1, _COUNT),
    "engine": ("auto", _one_of("auto", "onnx", "onednn", "inference", "plain")),
    "batch_size": (
        "auto",
        (lambda value: value == "auto" or _COUNT[0](value), "auto or a positive integer"),
    ),
    "max_pixels": (80_000_000, _COUNT),
    "raw_pixels": (False, (lambda value: value in (True, False), "True or False")),
    "pad_value": (None, (lambda value: value is None or _is_integer(value), "an integer or None")),
    "pad_side": ("right", _one_of("right", "left")),
    "output": ("raw", _one_of("raw", "probabilities", "labels", "results")),
    "task": ("auto", _one_of("auto", "multiclass", "multilabel", "regression")),
    "from_logits": (None, (lambda value: value in (None, True, False), "True, False or None")),
    "top_k": (5, _COUNT),
    "threshold": (
        0.5,
        (lambda v: isinstance(v, numbers.Real) and 0 <= float(v) <= 1, "a number from 0 to 1"),
    ),
}


def _checked(given: Mapping[str, Any], where: str) -> Config:
    if not isinstance(given, Mapping):
        raise refuse(f"{where} takes a dictionary, not {type(given).__name__}.")
    for name, (_, (accepts, wanted)) in _SETTINGS.items():
        if name in given and not accepts(given[name]):
            raise refuse(f"`{name}` in {where} takes {wanted}, not {given[name]!r}.")
    # YAML cannot hold NumPy's numbers.
    return {k: v.item() if getattr(v, "shape", None) == () else v for k, v in given.items()}


def checked_config(model_config: Mapping[str, Any] | None) -> Config:
    defaults = {name: default for name, (default, _) in _SETTINGS.items()}
    return defaults | _checked(model_config or {}, "model_config")


def with_params(config: Config, params: Mapping[str, Any] | None) -> Config:
    if not params:
        return config
    if not isinstance(params, Mapping):
        raise refuse(f"params takes a dictionary, not {type(params).__name__}.")
    if others := [name for name in params if name not in PARAMS]:
        logging.getLogger("mlflow.paddle").warning(
            "The params %s are ignored. This model takes %s.", others, ", ".join(PARAMS)
        )
    given = {name: params[name] for name in PARAMS if name in params}
    return config | _checked({k: v for k, v in given.items() if v != AS_CONFIGURED}, "params")
