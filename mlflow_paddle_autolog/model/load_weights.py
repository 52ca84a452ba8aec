"""Puts saved weights into a network, which need not be of quite the same shape or precision."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from .state import TrainState, assign

_MOST_NAMED = 10


def _mismatches(own: Mapping[str, Any], saved: Mapping[str, np.ndarray]) -> dict[str, str]:
    found = {}
    first_keys: dict[int, str] = {}
    for key, tensor in own.items():
        shape = list(tensor.shape)
        if key not in saved:
            found[key] = f"{key!r} {shape} is not in the model"
        elif (other := list(saved[key].shape)) != shape:
            found[key] = f"{key!r} is {shape} here and {other} in the model"
        elif (first := first_keys.setdefault(id(tensor), key)) != key and (
            saved[first].tobytes() != saved[key].tobytes()
        ):
            found[key] = f"{key!r} is tied to {first!r} here, and differs from it in the model"
    extra = {key: list(array.shape) for key, array in saved.items() if key not in own}
    return found | {key: f"{key!r} {shape} is only in the model" for key, shape in extra.items()}


def fill(trainee: TrainState, saved: Mapping[str, np.ndarray], skip_mismatch: bool) -> str:
    """Returns, in words, what it skipped. If it raises, the network is as it was."""
    own = trainee.weights_for(saved)
    mismatches = _mismatches(own, saved)
    told = "; ".join(list(mismatches.values())[:_MOST_NAMED])
    told += f"; and {more} more" if (more := len(mismatches) - _MOST_NAMED) > 0 else ""
    fitting = [key for key in own if key not in mismatches]
    if mismatches and not (skip_mismatch and fitting):
        advice = " For a new head, pass skip_mismatch=True." if fitting else " None of them fits."
        raise MlflowException.invalid_parameter_value(
            f"The model's weights do not fit this network: {told}.{advice}"
        )
    for key in fitting:
        assign(own[key], saved[key])
    return told
