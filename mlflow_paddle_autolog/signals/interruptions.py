"""Exceptions that signal handlers raise. They may surface in our code, but are the user's."""

import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from . import handlers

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
    codes = [_code_of(handler) for handler in handlers.python_handlers().values()]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def never_swallowed() -> Iterator[None]:
    """For code that catches everything, as Paddle's exporter does, Ctrl-C included."""
    before = _last
    present = handlers.python_handlers() if handlers.on_main_thread() else {}
    watching = {number: partial(call_handler, handler) for number, handler in present.items()}
    undo = {number: handlers.replace_handler(number, watch) for number, watch in watching.items()}
    try:
        yield
    finally:
        for number, restore in undo.items():
            if signal.getsignal(number) is watching[number]:
                restore()
        if present and _last is not None and _last is not before:
            raise _last from None
