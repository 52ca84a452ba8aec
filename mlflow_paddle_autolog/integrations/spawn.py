"""Carries autologging into the processes of `paddle.distributed.spawn`, which start afresh."""

import functools
from collections.abc import Callable
from typing import Any

from ..spawned import run_logged
from .patching import FrontEnd, options_in_force


def install(module: Any, front_end: FrontEnd) -> None:
    original = module.spawn
    if hasattr(original, "is_autologged"):
        return

    @functools.wraps(original)
    def spawn(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if options := options_in_force():
            tags = {str(key): str(value) for key, value in (options.extra_tags or {}).items()}
            func = functools.partial(run_logged, {**vars(options), "extra_tags": tags}, func)
        return original(func, *args, **kwargs)

    spawn.is_autologged = True  # type: ignore[attr-defined]
    module.spawn = spawn
