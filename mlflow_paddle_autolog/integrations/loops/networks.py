"""Finds the networks that own an optimizer's parameters, and a batch that each was called with."""

import gc
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import paddle

from ...internals import paddle_core, paddle_gradients
from ...internals.frames import nearest_caller
from ...patching import Patch

_MOST_CALLS_WATCHED = 1000  # an optimizer may never be used


def alive(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


@dataclass
class Batch:
    tensors: list[Any]
    keywords: list[str] | None


def _batch(args: Sequence[Any], kwargs: dict[str, Any]) -> Batch | None:
    given = {name: value for name, value in kwargs.items() if value is not None}
    values = [*args, *given.values()]
    if not values or not all(isinstance(value, paddle.Tensor) for value in values):
        return None
    return Batch([value.detach() for value in values], list(given) or None)


def _direct_caller() -> tuple[Any, list[Any], dict[str, Any]] | None:
    """For a script that calls `network.forward(x)` itself: that network, and its arguments."""
    frame = nearest_caller(lambda each: each.f_code.co_name == "forward")
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount] if frame else ()
    network, *given = [frame.f_locals.get(name) for name in names] if frame and names else [None]
    tensors = list(takewhile(lambda each: isinstance(each, paddle.Tensor), given))
    return (network, tensors, {}) if isinstance(network, paddle.nn.Layer) else None


class Calls:
    """Sees the outermost calls of layers, from when an optimizer is made until its first step."""

    def __init__(self) -> None:
        self.batches: weakref.WeakKeyDictionary[Any, Batch | None] = weakref.WeakKeyDictionary()
        self._lock = threading.RLock()
        self._patch: Patch | None = None
        self._calls_left = 0

    def watch(self) -> None:
        self._calls_left = _MOST_CALLS_WATCHED
        self._set_patch(is_on=True)

    def stop(self) -> None:
        self._calls_left = 0
        self._set_patch(is_on=False)
        self.batches.clear()

    def _set_patch(self, *, is_on: bool) -> None:
        with self._lock:
            if self._patch:
                self._patch.undo()
            self._patch = Patch(paddle.nn.Layer, "__call__", self._call) if is_on else None

    def _note(self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if layer not in self.batches:
            self.batches[layer] = _batch(args, kwargs)

    def _call(self, original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if paddle.in_dynamic_mode():
            with suppress(TypeError):  # a layer that cannot be hashed
                self._note(*_direct_caller() or (layer, args, kwargs))
        self._calls_left -= 1
        self._set_patch(is_on=False)  # the layers inside it, and Paddle's tracing, never meet us
        try:
            return original(layer, *args, **kwargs)
        finally:
            self._set_patch(is_on=self._calls_left > 0)


def parameter_ids(optimizer: Any) -> set[int]:
    return set(map(id, paddle_gradients.parameters_of(optimizer)))


def ids_in(layer: Any) -> set[int]:
    try:
        return set(map(id, layer.parameters()))
    except AttributeError:  # its constructor has not run
        return set()


def owners(optimizer: Any, called: list[Any]) -> list[Any]:
    """The one network that has all its parameters, or else the called ones that have any."""
    wanted = parameter_ids(optimizer)
    sharing = [layer for layer in called if not wanted.isdisjoint(ids_in(layer))]
    whole = [layer for layer in sharing if wanted <= ids_in(layer)]
    if not whole and wanted:  # it was used through another method, or has not been called yet
        runnable = (x for x in alive(paddle.nn.Layer) if type(x).forward != paddle.nn.Layer.forward)
        whole = sorted((x for x in runnable if wanted <= ids_in(x)), key=lambda x: len(ids_in(x)))
    return [paddle_core.unwrap(layer) for layer in whole[:1] or sharing]


def name_of(network: Any) -> str:
    """The variable that the script holds it in, which tells two of one class apart."""

    def names_in(variables: dict[str, Any]) -> list[str]:
        return [name for name, value in variables.items() if value is network and name != "self"]

    def is_scripts(frame: Any) -> bool:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_ours = package in ("paddle", __name__.partition(".")[0])
        return not is_ours and bool(names_in(frame.f_locals))

    frame = nearest_caller(is_scripts)
    return names_in(frame.f_locals)[0] if frame else type(network).__name__
