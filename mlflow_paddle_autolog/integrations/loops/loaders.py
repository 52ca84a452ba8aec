"""Finds the `DataLoader` whose batches a network gets, just as they come."""

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import paddle

from ...export.sample import LABELS
from ...serving.nesting import InputPath, leaves
from ...upstream import paddle_core
from ..front_end import FrontEnd

_MOST_PASSES = 4  # that are looked at together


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


@dataclass(eq=False)
class _Pass:
    """One over a loader, while it is at its beginning."""

    iterator: Callable[[], Any]  # a weak reference
    loader: Any
    batch: dict[InputPath, np.ndarray]  # its first
    # By the id of each network that got the batch. The flag is its mode; None without gradients.
    feeds: dict[int, tuple[Any, Feed, bool | None]] = field(default_factory=dict)
    has_trained: bool = False


class Loaders:
    """A pass trains a network if an optimizer steps before the pass ends or an older one goes on.

    Otherwise it evaluates the network. So it does without gradients, or in another mode.
    """

    def __init__(
        self,
        front_end: FrontEnd,
        on_batch: Callable[[], None],
        on_evaluation: Callable[[Any, Feed], None],
    ) -> None:
        self._front_end, self._on_batch, self._on_evaluation = front_end, on_batch, on_evaluation
        self.known: weakref.WeakSet[Any] = weakref.WeakSet()  # their passes are not looked at
        self.passes: list[_Pass] = []
        self.has_yielded = False  # whether any loader has, since the last step or new optimizer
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
        self.has_yielded = True
        if not (self._begun or self.passes):
            return original(iterator)
        loader = self._begun.pop(iterator, None)
        own = [each for each in self.passes if each.iterator() is iterator]
        is_older = loader is None and not own
        self._end([each for each in self.passes if each.has_trained or is_older])
        try:
            batch = original(iterator)
        except StopIteration:
            self._end(own)
            raise
        if loader is not None:
            with suppress(Exception):  # the model then takes tensors, and says so
                arrays = {k: paddle_core.own_rows(v) for k, v in _dense_tensors(batch).items()}
                new = _Pass(weakref.ref(iterator), loader, arrays)
                self.passes = [*self.passes, new][-_MOST_PASSES:]
                self._on_batch()
        return batch

    def _end(self, ended: list[_Pass]) -> None:
        self.passes = [each for each in self.passes if each not in ended]
        for each in ended:
            for network, feed, _ in () if each.has_trained else each.feeds.values():
                with suppress(Exception):
                    self._on_evaluation(network, feed)

    def forget_batches(self) -> None:
        for each in self.passes:
            each.batch = {}

    def see_call(self, network: paddle.nn.Layer, arguments: Any) -> None:
        """Only an unchanged batch counts: a model would lack what the loop did to it."""
        given = list(_dense_tensors(arguments).values())
        for each in self.passes:
            if each.batch and _is_same(next(iter(each.batch.values())), given[0]):
                feed = _feed(each.loader, each.batch, given)
                if paddle.is_grad_enabled():
                    each.feeds[id(network)] = network, feed, network.training
                else:
                    each.feeds.setdefault(id(network), (network, feed, None))
                    self._on_evaluation(network, feed)

    def see_step(self, network: paddle.nn.Layer) -> list[Feed] | None:
        """What trains it, the main one first. Empty if that is unknown; None if nothing is new."""
        # A pass that has been dropped was only a look at the data, unless there is no other.
        passes = [each for each in self.passes if each.iterator()] or self.passes[-1:]
        for each in self.passes:
            each.has_trained = True
        fed = [each.feeds[id(network)] for each in passes if id(network) in each.feeds]
        feeds = [feed for _, feed, mode in fed if mode == network.training]
        return feeds if feeds or len(fed) < len(passes) else None
