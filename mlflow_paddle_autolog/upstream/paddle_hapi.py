"""What `paddle.Model` knows and does not tell its callbacks."""

import threading
from collections.abc import Callable
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import paddle

from ..patching import Patch
from .callers import nearest_caller


def optimizer_of(model: paddle.Model) -> Any:
    return model._optimizer


def loss_of(model: paddle.Model) -> Any:
    return model._loss


def amp_level_of(model: paddle.Model) -> str:
    return model._adapter._amp_level


def scaler_of(model: paddle.Model, create: bool = False) -> Any:
    if create and amp_level_of(model) != "O0" and getattr(model, "_scaler", True) is None:
        model._scaler = paddle.amp.GradScaler(**model._adapter._amp_configs)
    return getattr(model, "_scaler", None)


def metric_names(model: paddle.Model) -> list[str]:
    return model._metrics_name()


def input_names(model: paddle.Model) -> list[str]:
    return [spec.name for spec in model._inputs]


def input_specs(model: paddle.Model) -> list[Any] | None:
    """As declared, or else as the first batch was. None if neither is known."""
    is_dynamic = type(model._adapter).__name__.startswith("Dynamic")
    return None if is_dynamic and model._input_info is None else list(model._inputs)


def inputs_were_inferred(model: paddle.Model) -> bool:
    return model._is_shape_inferred


def _caller(model: paddle.Model, name: str, with_local: str) -> FrameType | None:
    def is_wanted(frame: FrameType) -> bool:
        code = frame.f_code
        has_local = with_local in code.co_varnames or with_local in code.co_cellvars
        return code.co_name == name and has_local and frame.f_locals.get("self") is model

    return nearest_caller(is_wanted)


def fit_locals(model: paddle.Model) -> dict[str, Any] | None:
    """The variables of the `fit` that is calling us: its arguments, loaders and callbacks."""
    frame = _caller(model, "fit", "train_loader")
    return dict(frame.f_locals) if frame else None


class EpochLoop:
    """Reads the batch in hand from the running loop.

    Callbacks never see the batch, and their `logs` is one dictionary for the whole process,
    shared between models and threads. Reading the loop's variables changes nothing in it.
    """

    def __init__(self, model: paddle.Model) -> None:
        self._frame = _caller(model, "_run_one_epoch", "data")

    def read(self) -> tuple[list[Any] | None, list[Any] | None, int | None]:
        """The batch's tensors, the value of each metric, and the batch's size."""
        known = self._frame.f_locals if self._frame else {}
        return known.get("data"), known.get("metrics"), known.get("batch_size")


class EvaluatedBatches:
    """Reads the outputs of each evaluated batch, of all ranks, which no callback sees.

    It keeps the frame of `eval_batch`, whose variables outlast the call. A static graph has none.
    """

    def __init__(self, model: paddle.Model) -> None:
        self._adapter, self._thread = model._adapter, threading.current_thread()
        self._frame: FrameType | None = None
        self._patch = Patch(paddle.hapi.model, "_update_input_info", self._note_caller)

    def _note_caller(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is self._thread:
            self._frame = nearest_caller(lambda frame: frame.f_code.co_name == "eval_batch")
        return original(*args, **kwargs)

    def take(self) -> tuple[list[Any], list[Any]]:
        """The outputs and the labels of the batch that has just ended."""
        frame, self._frame = self._frame, None
        known = frame.f_locals if frame else {}
        if known.get("self") is not self._adapter:
            return [], []
        outputs = known.get("outputs")
        return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs], known["labels"]

    def stop(self) -> None:
        self._patch.undo()


def predict_in_static_mode(model: Any, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """As `predict_batch`, whose program in Paddle 3 asks for labels that it does not read."""
    adapter, rows = model._adapter, len(arrays[0])
    labels = [
        np.zeros(
            [n if n > 0 else rows for n in label.shape],
            paddle.base.data_feeder.convert_dtype(label.dtype),
        )
        for label in adapter._label_vars["test"]
    ]
    mode, adapter.mode = adapter.mode, "test"
    try:
        return adapter._run(arrays, labels if "PIR" in type(adapter).__name__ else None)
    finally:
        adapter.mode = mode


def has_accuracy(model: paddle.Model) -> bool:
    return any(isinstance(metric, paddle.metric.Accuracy) for metric in model._metrics)


def global_batch_size(model: paddle.Model, mode: str, size: int, world_size: int) -> int:
    merged = model._adapter._merge_count.get(f"{mode}_batch", 0) if mode != "train" else 0
    return merged if merged > 0 else size * world_size


def on_error_in_fit(
    model: Any, callback_list: Any, handle: Callable[[BaseException], None]
) -> Patch:
    """Learn that an unpatched `fit` raised, which no callback is told."""

    def watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            handle(error)
            raise

    # The call that brought us here is still walking the old list, and is not watched.
    walking, callback_list.callbacks = callback_list.callbacks, list(callback_list.callbacks)
    walking[:] = [
        SimpleNamespace(on_train_begin=partial(watched, each.on_train_begin)) for each in walking
    ]
    Patch(callback_list, "_call", watched)  # the list lasts no longer than this `fit`
    return Patch(model, "_run_one_epoch", watched)
