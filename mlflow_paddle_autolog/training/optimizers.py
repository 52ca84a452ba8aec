"""An optimizer's settings, as params."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ..model.state import optimizers_by_name
from ..upstream import paddle_core

RateReaders = dict[str, Callable[[], float]]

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


def _group_params(group: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """A group's starting rate, and the settings in which it differs from the optimizer."""
    # Paddle takes a group's `learning_rate` as a factor of the optimizer's.
    scale = group.get("learning_rate", 1.0)
    found = {"learning_rate": float(f"{params['learning_rate'] * scale:.12g}"), "lr_scale": scale}
    for name, value in group.items():
        shared = params.get(f"optimizer_{name}")
        if name != "learning_rate" and str(value or 0) != str(shared or 0):
            found[name] = value
    return found


def optimizer_params(optimizer: Any) -> dict[str, Any]:
    optimizer = paddle_core.as_constructed(paddle_core.inner_optimizer(optimizer))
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
    for index, group in enumerate(paddle_core.parameter_groups(optimizer)):
        params |= {
            f"optimizer_group_{index}_{k}": v for k, v in _group_params(group, params).items()
        }
    return params


def params_of_all(given: Any) -> dict[str, Any]:
    """For one optimizer or several. Of several, each has its name before its keys."""
    named = optimizers_by_name(given)
    return {
        f"{name}.{key}" if len(named) > 1 else key: value
        for name, optimizer in named.items()
        for key, value in optimizer_params(optimizer).items()
    }


def rate_readers(given: Any) -> RateReaders:
    """By its metric's key, what gives the rate of each optimizer."""
    named = optimizers_by_name(given)
    return {
        f"lr/{name}" if len(named) > 1 else "lr": partial(paddle_core.learning_rate, optimizer)
        for name, optimizer in named.items()
    }
