"""Exceptions that signal handlers raise. They may surface in our code, but are the user's."""

import signal
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

_last: BaseException | None = None


def call_handler(handler: Callable[..., Any], *arguments: Any) -> None:
    global _last
    try:
        handler(*arguments)
    except BaseException as error:
        _last = error
        raise


def _code_of(handler: Any) -> Any:
    return getattr(handler.func if isinstance(handler, partial) else handler, "__code__", None)


def is_interruption(error: BaseException) -> bool:
    if error is _last:
        return True
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = [_code_of(handler) for handler in handlers if callable(handler)]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
