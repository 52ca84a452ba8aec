"""The two ways of training that come with Paddle itself: `paddle.Model`, and loops."""

import importlib
from functools import partial
from types import ModuleType
from typing import Any

from .front_end import FrontEnd
from .loops import patches as loops


def _hapi_call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    # `install` runs when Paddle is imported, which may be by one of our own modules, half loaded.
    calls = importlib.import_module(".hapi.calls", __package__)
    return getattr(calls, name)(*args, **kwargs)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    for name in ("fit", "evaluate"):
        front_end.patch(module.Model, name, partial(_hapi_call, name))
    loops.install(module, front_end)
