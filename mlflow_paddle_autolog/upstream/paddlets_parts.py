"""What PaddleTS's models, callbacks and pipelines keep under private names."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..patching import Patch

_OF_PREDICTING = ("predict", "_predict", "_init_predict_dataloader", "_prepare_X_y")


def is_paddlets_own(definition: Any) -> bool:
    return definition.__module__.startswith("paddlets.")


def trains_with_callbacks(kind: type) -> bool:
    return hasattr(kind, "_init_callbacks")


def is_plain_forecaster(model: Any) -> bool:
    """False too for a subclass that predicts in a way of its own."""
    methods = (getattr(model, name) for name in _OF_PREDICTING)
    return hasattr(model, "recursive_predict") and all(map(is_paddlets_own, methods))


# The patches are of the class: a callback may save the model, which pickles the instance.


def on_callbacks(model: Any, hear: Callable[[list[Any]], None]) -> Patch:
    """Pass on the list of one fit's callbacks. PaddleTS's `History` is its first."""

    def make(original: Callable[..., Any], owner: Any) -> Any:
        history, container = original(owner)
        if owner is model:
            hear(container._callbacks)
        return history, container

    return Patch(type(model), "_init_callbacks", make)


def around_batches(model: Any, train: Callable[..., Any]) -> Patch:
    """Have `train(step, batch, ...)` called in the place of `step(batch, ...)`."""

    def train_batch(original: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
        def step(*given: Any) -> Any:
            return original(owner, *given, **kwargs)

        return train(step, *args) if owner is model else step(*args)

    return Patch(type(model), "_train_batch", train_batch)


def on_evaluation(model: Any, hear: Callable[[Any, Any], None]) -> Patch:
    """Pass on the outputs and the labels that its metrics are worked out from."""

    def score(original: Callable[..., Any], container: Any, labels: Any, outputs: Any) -> Any:
        if container is next(iter(model._metric_container_dict.values()), None):
            hear(outputs, labels)
        return original(container, labels, outputs)

    return Patch(sys.modules["paddlets.metrics"].MetricContainer, "__call__", score)


def network_of(model: Any) -> Any:
    return model._network


def optimizer_of(model: Any) -> Any:
    """USAD has two with the same settings."""
    return model._optimizer[0] if isinstance(model._optimizer, tuple) else model._optimizer


def monitor_of(model: Any) -> tuple[str, str]:
    """The metric by which PaddleTS stops early, and its mode. Without validation, the loss."""
    if not model._metrics_names:
        return "loss", "min"
    return model._metrics_names[-1], "max" if model._metrics[-1]._MAXIMIZE else "min"


def classes_of(model: Any) -> list[Any]:
    return list(getattr(model, "_classes_", ()))


def has_stopped(model: Any) -> bool:
    return model._stop_training


def window_of(model: Any) -> dict[str, int]:
    return {
        "history": model._in_chunk_len,
        "skip": model._skip_chunk_len,
        "horizon": model._out_chunk_len,
    }


def quantiles_of(model: Any) -> list[Any]:
    """In per cent. Empty if it forecasts one value for each target."""
    return list(model._q_points) if getattr(model, "_output_mode", None) == "quantiles" else []


@dataclass(frozen=True)
class Stopping:
    monitor: str
    mode: str
    best_epoch: int | None


def stopping_of(callbacks: list[Any]) -> Stopping | None:
    """The state of the last `EarlyStopping`, whose best weights a fit ends with."""
    stopper = next((c for c in reversed(callbacks) if hasattr(c, "_early_stopping_metric")), None)
    if stopper is None:
        return None
    best_epoch = None if stopper._best_weights is None else stopper._best_epoch
    mode = "max" if stopper._is_maximize else "min"
    return Stopping(stopper._early_stopping_metric, mode, best_epoch)


def steps_of(pipeline: Any) -> tuple[list[Any], Any]:
    """Its transforms, and its model."""
    return pipeline._transform_list, pipeline._model


def scalers_of(transform: Any) -> dict[Any, Any]:
    """For one of PaddleTS's scalers: scikit-learn's fitted one for each column."""
    return transform._ud_transformer_col_list
