"""The settings of Paddle that a training's result depends on."""

from typing import Any

import paddle

from . import paddle_core

_core = (getattr(paddle, "base", None) or paddle.fluid).core


def _changed_flags() -> dict[str, Any]:
    flags = _core.globals()
    values = {name: flags[name] for name in sorted(flags.keys())}
    return {name: value for name, value in values.items() if value != flags.get_default(name)}


def in_force() -> dict[str, Any]:
    device = paddle.get_device()
    found = {
        "version": paddle.__version__,
        "seed": paddle_core.generators()[0].initial_seed(),
        "default_dtype": paddle.get_default_dtype(),
        "changed_flags": _changed_flags(),
        "device": device,
    }
    if device.startswith("gpu"):  # or asking would start CUDA
        cuda = paddle.device.cuda
        found["gpus"] = [cuda.get_device_name(index) for index in range(cuda.device_count())]
        found |= {"cuda": paddle.version.cuda(), "cudnn": paddle.version.cudnn()}
    return found
