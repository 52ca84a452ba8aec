"""Finds the `DataLoader` whose batches a network gets, just as they come."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import paddle

from ...export.sample import LABELS
from ...internals import paddle_core
from ...serving.nesting import InputPath, leaves
from ..front_end import FrontEnd

_MOST_PASSES_HELD = 4  # that have begun, and whose batch no network has been given yet


class Feed(NamedTuple):
    """The first batch of a pass over a loader, as a network has used it."""

    loader: Any
    inputs: list[np.ndarray]
    labels: list[np.ndarray]


def _dense_tensors(value: Any) -> dict[InputPath, Any]:
    found = {path: each for path, each in leaves(value) if hasattr(each, "shape")}
    return {k: v for k, v in found.items() if not (paddle_core.is_tensor(v) and v.is_sparse())}


def _is_same(array: np.ndarray, tensor: Any) -> bool:
    is_as_large = array.size == math.prod(tensor.shape)
    return is_as_large and np.array_equal(array.ravel(), paddle_core.own_rows(tensor).ravel())


def _feed(loader: Any, batch: dict[InputPath, np.ndarray], given: list[Any]) -> Feed:
    """The labels are those that are named so, or else what the network has not been given."""
    labels = [path for path in batch if LABELS.intersection(path[-1:])]
    labels = labels or [p for p in batch if not any(_is_same(batch[p], each) for each in given)]
    return Feed(loader, [batch[p] for p in batch if p not in labels], [batch[p] for p in labels])


class Loaders:
    """A pass trains a network if `backward` comes before its next batch. Otherwise it evaluates."""

    def __init__(
        self,
        front_end: FrontEnd,
        on_batch: Callable[[], None],
        on_evaluation: Callable[[Any, Feed], None],
    ) -> None:
        self._front_end, self._on_batch, self._on_evaluation = front_end, on_batch, on_evaluation
        self.known: weakref.WeakSet[Any] = weakref.WeakSet()  # their passes are not looked at
        # The id of each new pass's iterator, its loader, and its first batch.
        self.first: deque[tuple[int, Any, dict[InputPath, Any]]] = deque(maxlen=_MOST_PASSES_HELD)
        self.trained: weakref.WeakKeyDictionary[Any, Feed] = weakref.WeakKeyDictionary()
        self._undecided: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._begun: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._patched: set[type] = set()

    def iterate(self, original: Callable[..., Any], loader: Any) -> Any:
        iterator = original(loader)
        with suppress(TypeError):  # a subclass's loader or iterator may allow none of this
            if loader not in self.known:
                self._begun[iterator] = loader
                if type(iterator) not in self._patched:
                    self._patched.add(type(iterator))
                    self._front_end.wrap(type(iterator), "__next__", self._next)
        return iterator

    def _next(self, original: Callable[..., Any], iterator: Any) -> Any:
        for layer, (of_pass, feed) in list(self._undecided.items()) if self._undecided else ():
            if of_pass == id(iterator) and self._undecided.pop(layer, None):
                with suppress(Exception):
                    self._on_evaluation(layer, feed)
        loader = self._begun.pop(iterator, None) if self._begun else None
        batch = original(iterator)
        if loader is not None:
            with suppress(Exception):  # the model then takes tensors, and says so
                arrays = {k: paddle_core.own_rows(v) for k, v in _dense_tensors(batch).items()}
                self.first.append((id(iterator), loader, arrays))
                self._on_batch()
        return batch

    def see_call(self, layer: Any, arguments: Any) -> None:
        """Only an unchanged batch counts: a model would lack what the loop did to it."""
        given = list(_dense_tensors(arguments).values())
        for of_pass, loader, batch in list(self.first):
            if _is_same(next(iter(batch.values())), given[0]):
                feed = _feed(loader, batch, given)
                if paddle.is_grad_enabled():
                    self._undecided[layer] = of_pass, feed
                else:
                    self._on_evaluation(layer, feed)
                return

    def see_backward(self) -> None:
        while self._undecided:
            layer, (_, feed) = self._undecided.popitem()
            self.trained[layer] = feed
