"""Finds the networks that own an optimizer's parameters, and a batch that each was called with."""

import gc
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import paddle

from ...export.sample import LABELS
from ...model.example_batches import forward_arguments
from ...patching import Patch
from ...serving import nesting
from ...upstream import paddle_core, paddle_gradients
from ...upstream.callers import nearest_caller
from ..front_end import FrontEnd, is_inside_front_end
from .loaders import Feed, Loaders

_MOST_CALLS_WATCHED = 1000  # an optimizer may never be used
_CALLS_AFTER_A_BATCH = 8  # a network gets a loader's batch within so many


def alive(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


@dataclass
class CallInputs:
    values: list[Any]  # tensors, or lists and dictionaries of them
    keywords: list[str] | None


def _is_input(value: Any) -> bool:
    """A tensor, or a list or a dictionary of them. A dictionary may have other entries too."""
    found = [(path, isinstance(leaf, paddle.Tensor)) for path, leaf in nesting.leaves(value, (0,))]
    return any(is_one for _, is_one in found) and all(
        is_one or str in map(type, path) for path, is_one in found
    )


def _batch(layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> CallInputs | None:
    """Without a label that `forward` can do without, since a request has none."""
    names, required = forward_arguments(layer)
    optional = LABELS - set(required)
    args = args[:-1] if 0 < len(args) <= len(names) and names[len(args) - 1] in optional else args
    given = {k: v for k, v in kwargs.items() if v is not None and k not in optional}
    values = [*args, *given.values()]
    if not values or not all(map(_is_input, values)):
        return None
    paths, found = zip(*nesting.leaves(values), strict=True)
    detached = [each.detach() if isinstance(each, paddle.Tensor) else each for each in found]
    return CallInputs(nesting.nested(paths, detached), list(given) or None)


def _direct_caller() -> tuple[Any, list[Any], dict[str, Any]] | None:
    """For a script that calls `network.forward(x)` itself: that network, and its arguments."""
    frame = nearest_caller(lambda each: each.f_code.co_name == "forward")
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount] if frame else ()
    network, *given = [frame.f_locals.get(name) for name in names] if frame and names else [None]
    tensors = list(takewhile(_is_input, given))
    return (network, tensors, {}) if isinstance(network, paddle.nn.Layer) else None


class Calls:
    """Sees the outermost calls of layers: from when an optimizer is made until its first step,
    and for a moment after a loader's first batch.
    """

    def __init__(self, front_end: FrontEnd, on_evaluation: Callable[[Any, Feed], None]) -> None:
        self.batches: weakref.WeakKeyDictionary[Any, CallInputs | None] = (
            weakref.WeakKeyDictionary()
        )
        self.loaders = Loaders(front_end, self._glance, on_evaluation)
        self._lock = threading.RLock()
        self._patch: Patch | None = None
        self._calls_left, self._notes_batches = 0, False

    def watch(self) -> None:
        self._calls_left, self._notes_batches = _MOST_CALLS_WATCHED, True
        self.loaders.known.clear()  # they may feed another network now
        self.loaders.has_yielded = False
        self._set_patch(is_on=True)

    def _glance(self) -> None:
        if is_inside_front_end():
            self.loaders.passes = []
        else:
            self._calls_left = max(self._calls_left, _CALLS_AFTER_A_BATCH)
            self._set_patch(is_on=True)

    def stop(self) -> None:
        self._calls_left, self._notes_batches = 0, False
        self._set_patch(is_on=False)
        self.batches.clear()
        self.loaders.forget_batches()

    def _set_patch(self, *, is_on: bool) -> None:
        with self._lock:
            if self._patch:
                self._patch.undo()
            self._patch = Patch(paddle.nn.Layer, "__call__", self._call) if is_on else None

    def owners(self, optimizer: Any) -> list[Any]:
        return _owners(optimizer, list(self.batches))

    def _note(self, layer: paddle.nn.Layer, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if self._notes_batches and layer not in self.batches:
            self.batches[layer] = _batch(layer, args, kwargs)
        if self.loaders.passes:
            self.loaders.see_call(paddle_core.unwrap(layer), [args, kwargs])

    def _call(self, original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if paddle.in_dynamic_mode():
            with suppress(Exception):  # an odd layer shows no batch, which the end reports
                self._note(*_direct_caller() or (layer, args, kwargs))
        self._calls_left -= 1
        self._set_patch(is_on=False)  # the layers inside it, and Paddle's tracing, never meet us
        try:
            return original(layer, *args, **kwargs)
        finally:
            self._set_patch(is_on=self._calls_left > 0)
            if self._calls_left <= 0:
                self.loaders.forget_batches()


def parameter_ids(optimizer: Any) -> set[int]:
    return set(map(id, paddle_gradients.parameters_of(optimizer)))


def ids_in(layer: paddle.nn.Layer) -> set[int]:
    try:
        return set(map(id, layer.parameters()))
    except AttributeError:  # its constructor has not run
        return set()


def _owners(optimizer: Any, called: list[Any]) -> list[Any]:
    """The one network that has all its parameters, or else the called ones that have any."""
    wanted = parameter_ids(optimizer)
    sharing = [layer for layer in called if not wanted.isdisjoint(ids_in(layer))]
    whole = [layer for layer in sharing if wanted <= ids_in(layer)]
    if not whole and wanted:  # it was used through another method, or has not been called yet
        runnable = (x for x in alive(paddle.nn.Layer) if type(x).forward != paddle.nn.Layer.forward)
        whole = sorted((x for x in runnable if wanted <= ids_in(x)), key=lambda x: len(ids_in(x)))
    return [paddle_core.unwrap(layer) for layer in whole[:1] or sharing]


def name_of(network: paddle.nn.Layer) -> str:
    """The outermost variable that the script holds it in, which tells two of one class apart."""
    for frame, _ in reversed(list(traceback.walk_stack(None))):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        variables = {} if package in ("paddle", __name__.partition(".")[0]) else frame.f_locals
        for name, value in list(variables.items()):
            if value is network and name != "self" and not name.startswith("_"):
                return name
    return type(network).__name__
