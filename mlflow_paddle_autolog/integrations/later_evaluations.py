"""Sends an evaluation that comes after training to the run that trained the model."""

import weakref
from collections.abc import Mapping
from typing import Any

from ..options import Options
from ..tracking.recorder import Recorder
from ..tracking.runs import RunState

_trained: "weakref.WeakKeyDictionary[Any, tuple[RunState, str | None, str]]" = (
    weakref.WeakKeyDictionary()
)


def forget(model: Any) -> None:
    _trained.pop(model, None)


def remember(model: Any, recorder: Recorder) -> None:
    # With the best weights logged, the model that is evaluated is not the logged one.
    is_logged_model = recorder.options.model_weights == "last"
    _trained[model] = (
        recorder.state,
        recorder.model_key if is_logged_model else None,
        recorder.front_end,
    )


def is_wanted(model: Any, options: Options) -> bool:
    return options.log_post_training_metrics and model in _trained


def log(
    model: Any, options: Options, metrics: Mapping[str, Any], data: Any = None, **batch: Any
) -> None:
    from ..tracking.datasets import log_dataset

    state, model_key, front_end = _trained[model]
    with (
        Recorder(front_end, options, state=state, is_training=False) as recorder,
        recorder.guard("the evaluation"),
    ):
        recorder.model_key = model_key
        state.evaluations += 1
        prefix = "evaluate" if state.evaluations == 1 else f"evaluate_{state.evaluations}"
        recorder.log_metrics({f"{prefix}_{name}": value for name, value in metrics.items()}, 0)
        log_dataset(recorder, data, prefix, **batch)
