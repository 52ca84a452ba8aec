"""Finds the `DataLoader` whose batches a network gets, just as they come."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ...internals import paddle_core
from ...serving.nesting import leaves
from ..front_end import FrontEnd


class Loaders:
    """Holds the first batch of each pass over a loader, until the loader is `known`."""

    def __init__(self, front_end: FrontEnd, on_batch: Callable[[], None]) -> None:
        self._front_end, self._on_batch = front_end, on_batch
        self.known: weakref.WeakSet[Any] = weakref.WeakSet()
        self.first: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._begun: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._patched: set[type] = set()

    def iterate(self, original: Callable[..., Any], loader: Any) -> Any:
        iterator = original(loader)
        with suppress(TypeError):  # a subclass's loader or iterator may allow none of this
            if loader not in self.known:
                self._begun[iterator] = weakref.ref(loader)
                if type(iterator) not in self._patched:
                    self._patched.add(type(iterator))
                    self._front_end.wrap(type(iterator), "__next__", self._next)
        return iterator

    def _next(self, original: Callable[..., Any], iterator: Any) -> Any:
        batch = original(iterator)
        if self._begun and (loader := self._begun.pop(iterator, None)):
            with suppress(Exception):  # the model then takes tensors, and says so
                tensors = [each for _, each in leaves(batch) if hasattr(each, "shape")]
                self.first[loader()] = list(map(paddle_core.own_rows, tensors))
                self._on_batch()
        return batch

    def source_of(self, given: Any) -> tuple[Any, list[Any]] | None:
        """The loader and its batch, if unchanged: a model would lack what the loop did to it."""
        values = paddle_core.own_rows(next(leaves(given))[1]).ravel()
        found = (pair for pair in self.first.items() if np.array_equal(pair[1][0].ravel(), values))
        return next(found, None)
