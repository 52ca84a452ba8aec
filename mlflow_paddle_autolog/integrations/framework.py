"""What comes with Paddle itself: `paddle.Model`, loops, and the processes of `spawn`."""

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import ModuleType
from typing import Any

from .. import children
from ..options import options_in_force
from .front_end import FrontEnd
from .loops import patches as loops


def _spawn(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Carries autologging into the processes, which start afresh."""
    options = options_in_force()
    with children.logged(options) if options else nullcontext():
        return original(*args, **kwargs)


def _hapi_call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    # `install` runs when Paddle is imported, which may be by one of our own modules, half loaded.
    calls = importlib.import_module(".hapi.calls", __package__)
    return getattr(calls, name)(*args, **kwargs)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    for name in ("fit", "evaluate"):
        front_end.patch(module.Model, name, partial(_hapi_call, name))
    # With `exclusive` and an active run, `safe_patch` would skip this; the ranks have no such run.
    front_end.wrap(module.distributed, "spawn", _spawn)
    loops.install(module, front_end)
