"""An optimizer's settings, as params."""

import inspect
from typing import Any

from ..internals import paddle_core

_NOT_SETTINGS = {"self", "parameters", "name", "verbose", "last_epoch", "learning_rate"}


def settings_of(instance: Any) -> dict[str, Any]:
    """The constructor's arguments, read back from the attributes that keep them."""
    names = dict.fromkeys(
        name
        for kind in type(instance).__mro__[:2]
        for name in inspect.signature(vars(kind).get("__init__", object)).parameters
        if name not in _NOT_SETTINGS
    )
    held = {name: vars(instance).get(name, vars(instance).get(f"_{name}")) for name in names}
    return {name: value for name, value in held.items() if value is not None}


def _scheduler_params(scheduler: Any, key: str) -> dict[str, Any]:
    params = {key: type(scheduler).__name__, f"{key}_base_lr": scheduler.base_lr}
    settings = settings_of(scheduler) | paddle_core.derived_settings(scheduler)
    params |= {f"{key}_{name}": value for name, value in settings.items()}
    if hasattr(inner := getattr(scheduler, "learning_rate", None), "base_lr"):
        params |= _scheduler_params(inner, f"{key}_after_warmup")
    return params


def optimizer_params(optimizer: Any) -> dict[str, Any]:
    optimizer = paddle_core.inner_optimizer(optimizer)
    settings = settings_of(optimizer)
    if decay := paddle_core.weight_decay(optimizer):
        settings["weight_decay"] = decay
    params = {
        "optimizer_name": type(optimizer).__name__,
        "learning_rate": paddle_core.learning_rate(optimizer),
        **{f"optimizer_{name}": value for name, value in settings.items()},
    }
    if scheduler := paddle_core.scheduler_of(optimizer):
        params |= _scheduler_params(scheduler, "lr_scheduler")
    return params
