"""Makes attention take the portable path where Paddle would choose a GPU's kernel even on a CPU."""

import importlib
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paddle
from paddle.nn import functional

from ..patching import Patch

# The kernels that this process has done without. A pickled network would still ask for them.
replaced: set[str] = set()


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
    """For the rest of this process."""
    for name, chooser in (("flash_attention", "_select_sdp"), ("sdpa", "select_sdp_for_sdpa")):
        with suppress(ImportError, AttributeError):
            Patch(importlib.import_module(f"{functional.__name__}.{name}"), chooser, _choose_math)
    Patch(paddle.incubate, "softmax_mask_fuse_upper_triangle", _causal_softmax)
    if paddle.__version__.startswith("2.6."):  # which has no portable path for a mask
        home = importlib.import_module(f"{functional.__name__}.flash_attention")
        for module in (functional, home):
            Patch(module, "scaled_dot_product_attention", _masked_attention)
