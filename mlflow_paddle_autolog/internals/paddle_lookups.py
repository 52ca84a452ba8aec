"""Traces an embedding so that every engine fails on an id that it lacks. See `token_ids`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle.nn import functional

from ..patching import Patch


def _guarded(look_up: Callable[[Any], Any], ids: Any, count: int, padding: int | None) -> Any:
    """Without a `padding_idx`, every engine checks an id that is too large."""
    rows = look_up(paddle.where(ids < 0, paddle.full_like(ids, count), ids))
    if padding is None:
        return rows
    return rows * (ids != padding % count).astype(rows.dtype).unsqueeze(-1)


def _operator(original: Callable[..., Any], ids: Any, table: Any, padding: int, *rest: Any) -> Any:
    if paddle.in_dynamic_mode() or table.shape[0] <= 0:
        return original(ids, table, padding, *rest)
    padded = None if padding == -1 else padding
    return _guarded(lambda each: original(each, table, -1, *rest), ids, table.shape[0], padded)


def _function(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if paddle.in_dynamic_mode() or (count := given["weight"].shape[0]) <= 0:
        return original(*args, **kwargs)
    ids, padding = given.pop("x"), given.pop("padding_idx", None)
    return _guarded(lambda each: original(each, **given), ids, count, padding)


@contextmanager
def guarded() -> Iterator[None]:
    if getattr(paddle.framework, "use_pir_api", bool)():
        patch = Patch(paddle._C_ops, "embedding", _operator)
    else:  # Paddle 2 traces without its operators' functions
        patch = Patch(functional, "embedding", _function)
        paddle.jit.not_to_static(functional.embedding)
    with patch:
        yield
