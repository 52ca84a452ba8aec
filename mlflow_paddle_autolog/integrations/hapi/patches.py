"""Patches `Model.fit` and `Model.evaluate`."""

import importlib
from collections.abc import Callable
from typing import Any

from ..patching import FrontEnd, patch


def _imported_on_call(name: str) -> Callable[..., Any]:
    # `install` runs when Paddle is imported, which may be by one of our own modules, half loaded.
    return lambda *args, **kwargs: getattr(importlib.import_module(".calls", __package__), name)(
        *args, **kwargs
    )


def install(module: Any, front_end: FrontEnd) -> None:
    for name in ("fit", "evaluate"):
        patch(module.Model, name, front_end, _imported_on_call(name))
