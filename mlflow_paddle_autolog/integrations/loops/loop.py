"""Translates one thread's loop for its `Training`."""

import re
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

import paddle

from ...model.example_batches import default_names
from ...model.facts import facts_of
from ...options import Options
from ...training import Ending, Result, RunRequest, Training
from ...upstream import paddle_autograd, paddle_core
from ..visualdl.patches import run_of_first_points
from . import networks
from .loaders import Feed


def _whole(dataset: Any) -> Any:
    return _whole(dataset.dataset) if isinstance(dataset, paddle.io.Subset) else dataset


def _is_due(step: int) -> bool:
    """Every step up to 200, every tenth up to 20,000, every hundredth up to 200,000, and so on."""
    return step % (1 if step < 200 else max(10, 10 ** (len(str(step // 2)) - 3))) == 0


def _unused(name: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W", "_", name)
    return next(n for k in count(1) if (n := name if k == 1 else f"{name}_{k}") not in taken)


@dataclass
class _Series:
    """The updates of one optimizer, and of those that take its place."""

    suffix: str  # of its keys
    optimizer: Any
    steps: int = 0
    unlogged: tuple[dict[str, Any], int] | None = None  # its last step, if that was thinned out


class Loop:
    def __init__(
        self, options: Options, optimizers: list[Any], calls: networks.Calls, is_shared: bool
    ) -> None:
        """`optimizers` are the one that is about to step, and those that are likely to.

        `is_shared` says that they have been seen to take turns, so that no other ends the training.
        """
        self._calls, self.is_shared = calls, is_shared
        self._series: list[_Series] = []
        self._networks: dict[str, Any] = {}
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()  # networks whose batch is known
        self._datasets: dict[str, dict[str, Any]] = {}  # by a network's name, and then by context
        self._loss_functions: set[Any] = set()
        self.step_number = 0
        self._in_this_step: set[str] = set()  # the suffixes of those that have stepped
        self.used: weakref.WeakSet[Any] = weakref.WeakSet()  # the optimizers that have stepped
        named = self._name_all(optimizers)
        request = RunRequest(is_loop=True, earlier=run_of_first_points())
        self.training = training = Training("loop", options, run=request)
        training.events.subscribe(Ending, self._end, "the model")
        training.begin(None, self._networks or None, named, expects_model=False)
        for name in self._networks:
            self._forget_data(name)

    def _name_all(self, optimizers: list[Any]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for optimizer in optimizers:
            names = []
            for network in self._calls.owners(optimizer):
                known = [name for name, each in self._networks.items() if each is network]
                names += known or [_unused(networks.name_of(network), self._networks)]
                self._networks[names[-1]] = network
            named[name := _unused("_".join(names) or "optimizer", named)] = optimizer
            self._series.append(_Series(f"/{name}" * (len(optimizers) > 1), optimizer))
        return named

    @property
    def has_several_optimizers(self) -> bool:
        return len(self._series) > 1

    def _series_of(self, optimizer: Any) -> _Series | None:
        for series in self._series:
            if series.optimizer is optimizer:
                return series
        return None

    def has(self, optimizer: Any) -> bool:
        return self._series_of(optimizer) is not None

    def takes(self, optimizer: Any, owners: list[Any]) -> bool:
        """Take a further optimizer if its networks are this training's, or parts of them."""
        ours = [layer for each in self._networks.values() for layer in each.sublayers(True)]
        if not all(any(owner is layer for layer in ours) for owner in owners):
            return False
        wanted = networks.parameter_ids(optimizer)
        overlapping = (s for s in self._series if wanted & networks.parameter_ids(s.optimizer))
        if series := next(overlapping, None):
            series.optimizer = optimizer  # the next phase, as after unfreezing
        elif owners:
            # A file store cannot hold both `loss` and `loss/2`.
            suffix = f"{'/' if self._series[0].suffix else '_'}{len(self._series) + 1}"
            self._series.append(_Series(suffix, optimizer))
        return self.has(optimizer)

    def steps_of(self, optimizer: Any) -> int:
        return series.steps if (series := self._series_of(optimizer)) else 0

    @property
    def lacks_a_batch(self) -> bool:
        return len(self._seen) < len(self._networks)

    def see_batches(self) -> None:
        for layer, batch in list(self._calls.batches.items()):
            network = paddle_core.unwrap(layer)
            if batch and network not in self._seen and network in self._networks.values():
                self._seen.add(network)
                names = None
                if batch.keywords:
                    by_place = len(batch.values) - len(batch.keywords)
                    names = default_names(network, by_place)[:by_place] + batch.keywords
                self.training.see_batch(batch.values, names, by_keyword=bool(names), of=network)

    @property
    def asks_for_loss(self) -> bool:
        """At ever longer intervals. With several networks, a loss may be of another's output."""
        return self.step_number.bit_count() <= 1 and len(self._networks) == 1

    def see_loss(self, loss: Any) -> None:
        """It tells the model's task only if all its terms have always been of one kind."""
        self._loss_functions |= paddle_autograd.loss_functions_of(loss)
        only, *others = self._loss_functions
        self.training.describe(loss=None if others else only)

    def _forget_data(self, name: str) -> None:
        if self._datasets.get(name):
            self._calls.loaders.known.clear()
        self._datasets[name] = {}
        facts_of(self._networks[name]).data = None

    def see_training_data(self, optimizer: Any, *, is_new: bool) -> None:
        """A model has the data that trained it last. What came before may have other classes."""
        loaders, wanted = self._calls.loaders, networks.parameter_ids(optimizer)
        for name, network in self._networks.items():
            if wanted.isdisjoint(networks.ids_in(network)):
                continue
            feeds = loaders.see_step(network)
            if feeds is None and (loaders.has_yielded or not is_new):
                continue
            last = _whole(self._datasets[name].get("train"))
            if not any(_whole(feed.loader.dataset) is last for feed in feeds or ()):
                self._forget_data(name)
            for feed in feeds or ():
                self._see(name, "train", feed)

    def see_evaluation(self, network: paddle.nn.Layer, feed: Feed) -> None:
        for name in (name for name, each in self._networks.items() if each is network):
            self._see(name, "eval", feed)

    def _see(self, name: str, context: str, feed: Feed) -> None:
        self._calls.loaders.known.add(feed.loader)
        seen, dataset = self._datasets[name], feed.loader.dataset
        if context in seen or dataset is seen.get("train"):
            return
        seen[context], network = dataset, self._networks[name]
        batch = feed.inputs + feed.labels
        self.training.log_dataset(feed.loader, context, batch, len(feed.inputs), of=network)

    def step(self, optimizer: Any, loss: Any) -> None:
        """The run's next step begins when an optimizer steps again."""
        if (series := self._series_of(optimizer)) is None:
            return
        training = self.training
        self.used.add(optimizer)
        own, series.steps = series.steps, series.steps + 1
        if series.suffix in self._in_this_step:
            self.step_number, self._in_this_step = self.step_number + 1, set()
        self._in_this_step.add(series.suffix)
        metrics = {} if loss is None else {f"loss{series.suffix}": loss}
        metrics[f"lr{series.suffix}"] = paddle_core.learning_rate(optimizer)
        is_due = own % every == 0 if (every := training.options.log_every_n_step) else _is_due(own)
        training.log_step(metrics, self.step_number, is_due=is_due)
        series.unlogged = None if is_due else (metrics, self.step_number)

    def _end(self, ending: Ending) -> None:
        training = self.training
        for series in self._series:
            if series.unlogged and not training.options.log_every_n_step:
                training.log_step(*series.unlogged, is_due=True)
        if ending.status == "FINISHED":
            training.complete(Result())
        self._series, self._networks, self._datasets = [], {}, {}
        self._calls.loaders.known.clear()
