"""The operators that a plain trace on a CPU gets wrong: attention, embedding, those in place."""

import importlib
import inspect
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import paddle
from paddle.nn import functional

from ..patching import Patch
from . import paddle_core

# The kernels that this process has done without. A pickled network would still ask for them.
replaced: set[str] = set()
_IN_PLACE_WARNING = re.compile(r"In static graph mode, (\w+)\(\) is the same as")


def _choose_math(choose: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    chosen = "flash_attn"
    with suppress(Exception):  # `sdp_kernel` has allowed none that a CPU has
        chosen = choose(*args, **kwargs)
    if chosen != "math":
        replaced.add(chosen)
    return "math"


def _without_future(scores: Any) -> Any:
    return scores + paddle.triu(paddle.full_like(scores, -1e30), 1)


def _causal_softmax(original: Any, scores: Any) -> Any:
    replaced.add("softmax_mask_fuse_upper_triangle")
    return functional.softmax(_without_future(scores))


def _masked_attention(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """In evaluation, on tensors that are laid out as batch, position, head and feature."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if (mask := given.get("attn_mask")) is None:
        return original(*args, **kwargs)
    replaced.add("flash_attn")
    query, key, value = (given[n].transpose([0, 2, 1, 3]) for n in ("query", "key", "value"))
    scores = paddle.matmul(query / math.sqrt(query.shape[-1]), key, transpose_y=True) + mask
    weights = functional.softmax(_without_future(scores) if given.get("is_causal") else scores)
    return paddle.matmul(weights, value).transpose([0, 2, 1, 3])


def use_portable_kernels() -> None:
    """For the rest of this process. Paddle would choose a GPU's kernel even on a CPU."""
    for name, chooser in (("flash_attention", "_select_sdp"), ("sdpa", "select_sdp_for_sdpa")):
        with suppress(ImportError, AttributeError):
            Patch(importlib.import_module(f"{functional.__name__}.{name}"), chooser, _choose_math)
    Patch(paddle.incubate, "softmax_mask_fuse_upper_triangle", _causal_softmax)
    if paddle.__version__.startswith("2.6."):  # which has no portable path for a mask
        home = importlib.import_module(f"{functional.__name__}.flash_attention")
        for module in (functional, home):
            Patch(module, "scaled_dot_product_attention", _masked_attention)


def _guarded(look_up: Callable[[Any], Any], ids: Any, count: int, padding: int | None) -> Any:
    """Without a `padding_idx`, every engine checks an id that is too large."""
    rows = look_up(paddle.where(ids < 0, paddle.full_like(ids, count), ids))
    if padding is None:
        return rows
    return rows * (ids != padding % count).astype(rows.dtype).unsqueeze(-1)


def _embedding_operator(
    original: Callable[..., Any], ids: Any, table: Any, padding: int, *rest: Any
) -> Any:
    if paddle.in_dynamic_mode() or table.shape[0] <= 0:
        return original(ids, table, padding, *rest)
    padded = None if padding == -1 else padding
    return _guarded(lambda each: original(each, table, -1, *rest), ids, table.shape[0], padded)


def _embedding_function(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if paddle.in_dynamic_mode() or (count := given["weight"].shape[0]) <= 0:
        return original(*args, **kwargs)
    ids, padding = given.pop("x"), given.pop("padding_idx", None)
    return _guarded(lambda each: original(each, **given), ids, count, padding)


@contextmanager
def embeddings_guarded() -> Iterator[None]:
    """Trace them so that every engine fails on an id that they lack. See `token_ids`."""
    if getattr(paddle.framework, "use_pir_api", bool)():
        patch = Patch(paddle._C_ops, "embedding", _embedding_operator)
    else:  # Paddle 2 traces without its operators' functions
        patch = Patch(functional, "embedding", _embedding_function)
        paddle.jit.not_to_static(functional.embedding)
    with patch:
        yield


@contextmanager
def in_place_dropped() -> Iterator[set[str]]:
    """Paddle traces `clip_` as `clip`. After the block, the yielded set has all such names."""
    names: set[str] = set()
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        yield names
    names.update(
        found[1] for each in given if (found := _IN_PLACE_WARNING.match(str(each.message)))
    )


def _spoiling(plain: Callable[..., Any]) -> Callable[..., Any]:
    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = plain(x, *args, **kwargs).clone()  # which might be a view of `x`
        if not paddle_core.is_parameter(x):  # whose constraint the graph's weights already meet
            x.fill_(math.inf if x.is_floating_point() else not bool(x.astype("bool").all()))
        return result

    return call


@contextmanager
def in_place_spoiled() -> Iterator[set[str]]:
    """Run them as a trace does, and then spoil their input. Yields the names of those that ran."""
    from paddle.utils import inplace_utils  # which propeller's Paddle lacks

    met: set[str] = set()

    def find_plain(path: str) -> Callable[..., Any]:
        met.add(path.rpartition(".")[2] + "_")
        return _spoiling(operator.attrgetter(path.removeprefix("paddle."))(paddle))

    # Outside dynamic mode, Paddle's wrapper calls the plain operation that `eval` gives it.
    before = dict(namespace := vars(inplace_utils))
    namespace.update(in_dynamic_mode=lambda: False, eval=find_plain)
    try:
        yield met
    finally:
        del namespace["eval"]
        namespace.update(before)
