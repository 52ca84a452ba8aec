"""`report_to="mlflow"` in a Trainer's arguments, which records that Trainer without `autolog`."""

from typing import Any

from ...options import Options, options_in_force
from .. import ADAPTERS
from ..adapter import Function
from .train import logged_call


def report(method: str, module: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    _, front_end = ADAPTERS[module]
    if options_in_force() or not front_end.may_be_logged(Options()):  # autologging has the call
        return original(*args, **kwargs)
    return logged_call(method, front_end.name)(Options(), original, *args, **kwargs)
