"""Carries autologging into the processes of `paddle.distributed.spawn`, which start afresh."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..options import options_in_force
from ..spawned import run_logged
from .front_end import FrontEnd


def _spawn(
    original: Callable[..., Any], func: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if options := options_in_force():
        tags = {str(key): str(value) for key, value in (options.extra_tags or {}).items()}
        func = functools.partial(run_logged, options.given() | {"extra_tags": tags}, func)
    return original(func, *args, **kwargs)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # With `exclusive` and an active run, `safe_patch` would skip this; the ranks have no such run.
    front_end.wrap(module, "spawn", _spawn)
