"""Sends an evaluation that comes after training to the run that trained the model."""

import math
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..internals import paddle_core
from ..options import Options
from ..tracking.datasets import log_dataset
from ..tracking.recorder import Recorder
from ..tracking.runs import RunState


class _Trained(NamedTuple):
    state: RunState
    front_end: str
    model_key: str | None
    weights: bytes


_trained: "weakref.WeakKeyDictionary[Any, _Trained]" = weakref.WeakKeyDictionary()


def _weights_sample(model: Any) -> bytes:
    network = model.network if hasattr(model, "network") else model.model
    trained = [p for p in network.parameters() if not p.stop_gradient]
    smallest = min(trained, key=lambda parameter: math.prod(parameter.shape), default=None)
    return b"" if smallest is None else paddle_core.to_numpy(smallest).tobytes()


def forget(model: Any) -> None:
    _trained.pop(model, None)


def remember(model: Any, recorder: Recorder) -> None:
    if not recorder.options.log_post_training_metrics:
        return
    # With the best weights logged, the model that is evaluated is not the logged one.
    key = recorder.model_key if recorder.options.model_weights == "last" else None
    with recorder.guard("later evaluations"):
        _trained[model] = _Trained(recorder.state, recorder.front_end, key, _weights_sample(model))


def is_wanted(model: Any, options: Options) -> bool:
    return options.log_post_training_metrics and model in _trained


def log(
    model: Any, options: Options, metrics: Mapping[str, Any], data: Any = None, **batch: Any
) -> None:
    state, front_end, model_key, weights = _trained[model]
    with (
        Recorder(front_end, options, state=state, is_training=False) as recorder,
        recorder.guard("the evaluation"),
    ):
        recorder.model_key = model_key if _weights_sample(model) == weights else None
        state.evaluations += 1
        prefix = "evaluate" if state.evaluations == 1 else f"evaluate_{state.evaluations}"
        recorder.log_metrics({f"{prefix}_{name}": value for name, value in metrics.items()}, 0)
        log_dataset(recorder, data, prefix, **batch)
