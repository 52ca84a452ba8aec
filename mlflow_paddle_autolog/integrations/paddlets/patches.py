"""Patches the `fit` of PaddleTS's deep models, and that of its `Pipeline`."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...internals import paddlets_parts as parts
from ...options import Options
from ...training import Training
from ..front_end import FrontEnd
from .session import Data, FitSession

# The pipeline that is being fitted, and the arguments of its `fit`.
_piping: ContextVar[tuple[Any, Any, Any] | None] = ContextVar("piping", default=None)


def _data_in(fit: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The training and the validation data. A classifier takes lists, with labels between."""
    given = inspect.signature(fit).bind_partial(*args, **kwargs).arguments
    train, valid = (
        given.get(name, given.get(f"{name}s")) for name in ("train_tsdataset", "valid_tsdataset")
    )
    return train, valid


def _piped_to(model: Any) -> Data | None:
    if (piping := _piping.get()) is None:
        return None
    pipeline, args, kwargs = piping
    transforms, last_step = parts.steps_of(pipeline)
    return Data(*_data_in(pipeline.fit, args, kwargs), transforms) if last_step is model else None


def _fit(
    options: Options, original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any
) -> Any:
    with Training("paddlets", options, axis="epoch") as training:
        session = None
        with ExitStack() as patches:
            with training.guard("this training"):
                data = Data(*_data_in(original, (model, *args), kwargs))
                session = FitSession(model, training, data, _piped_to(model))
                patches.callback(session.leave)
                patches.enter_context(parts.on_callbacks(model, session.join))
                patches.enter_context(parts.around_batches(model, session.train_batch))
                patches.enter_context(parts.on_evaluation(model, session.see_predictions))
            result = original(model, *args, **kwargs)
        with training.guard("the model"):
            if session:
                session.complete()
        return result


def _fit_pipeline(original: Callable[..., Any], pipeline: Any, *args: Any, **kwargs: Any) -> Any:
    before = _piping.set((pipeline, args, kwargs))
    try:
        return original(pipeline, *args, **kwargs)
    finally:
        _piping.reset(before)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    if module.__name__ == "paddlets.pipeline":
        front_end.wrap(module.Pipeline, "fit", _fit_pipeline)
        return
    models = [value for value in vars(module).values() if isinstance(value, type)]
    for kind in {base for model in models for base in model.__mro__}:
        if "fit" in vars(kind) and parts.trains_with_callbacks(kind):
            front_end.patch(kind, "fit", _fit)
