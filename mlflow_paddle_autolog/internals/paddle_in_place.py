"""In-place operations such as `clip_`, which Paddle traces as the ones without the underscore."""

import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle

from . import paddle_core

_WARNING = re.compile(r"In static graph mode, (\w+)\(\) is the same as")


@contextmanager
def dropped_in_trace() -> Iterator[set[str]]:
    """Yields a set that holds, after the block, the names of those that were traced so."""
    names: set[str] = set()
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        yield names
    names.update(found[1] for each in given if (found := _WARNING.match(str(each.message))))


def _spoiling(plain: Callable[..., Any]) -> Callable[..., Any]:
    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = plain(x, *args, **kwargs).clone()  # which might be a view of `x`
        if not paddle_core.is_parameter(x):  # whose constraint the graph's weights already meet
            x.fill_(math.inf if x.is_floating_point() else not bool(x.astype("bool").all()))
        return result

    return call


@contextmanager
def inputs_spoiled() -> Iterator[set[str]]:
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
