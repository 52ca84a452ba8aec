"""Patches `Model.fit` and `Model.evaluate`."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..front_end import FrontEnd


def _imported_on_call(name: str) -> Callable[..., Any]:
    # `install` runs when Paddle is imported, which may be by one of our own modules, half loaded.
    return lambda *args, **kwargs: getattr(importlib.import_module(".calls", __package__), name)(
        *args, **kwargs
    )


def install(module: ModuleType, front_end: FrontEnd) -> None:
    for name in ("fit", "evaluate"):
        front_end.patch(module.Model, name, _imported_on_call(name))
