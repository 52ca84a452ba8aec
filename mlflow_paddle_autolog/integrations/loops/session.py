"""Translates one thread's loop for its `Training`."""

import re
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

from ...flavor.samples import default_names
from ...internals import paddle_core
from ...options import Options
from ...training import Ending, RunRequest, Training
from . import networks

_MOST_STEPS_OF_AN_INNER_LOOP = 100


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
    first_step: int = 0  # of the run's
    steps: int = 0
    unlogged: tuple[dict[str, Any], int] | None = None  # its last step, if that was thinned out


class LoopSession:
    def __init__(
        self, options: Options, optimizers: list[Any], calls: networks.Calls, has_inner_loop: bool
    ) -> None:
        """`optimizers` are the one that is about to step, and those that are likely to."""
        self._calls, self._has_inner_loop = calls, has_inner_loop
        self._series: list[_Series] = []
        self._latecomer: _Series | None = None
        self._networks: dict[str, Any] = {}
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()  # networks whose batch is known
        self._step = 0
        self.used: weakref.WeakSet[Any] = weakref.WeakSet()  # the optimizers that have stepped
        named = self._name_all(optimizers)
        self.training = training = Training("loop", options, run=RunRequest(gives_way=True))
        training.subscribe(Ending, self._end, "the model")
        training.begin(None, self._networks or None, named, expects_model=False)

    def _name_all(self, optimizers: list[Any]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for optimizer in optimizers:
            names = []
            for network in networks.owners(optimizer, list(self._calls.batches)):
                known = [name for name, each in self._networks.items() if each is network]
                names += known or [_unused(networks.name_of(network), self._networks)]
                self._networks[names[-1]] = network
            named[name := _unused("_".join(names) or "optimizer", named)] = optimizer
            self._series.append(_Series(f"/{name}" * (len(optimizers) > 1), optimizer))
        return named

    @property
    def has_one_optimizer(self) -> bool:
        return len(self._series) == 1

    def _series_of(self, optimizer: Any) -> _Series | None:
        return next((series for series in self._series if series.optimizer is optimizer), None)

    def takes(self, optimizer: Any) -> bool:
        """False for a new optimizer of other networks, as the next of a sweep is."""
        if self._series_of(optimizer):
            return True
        wanted = networks.parameter_ids(optimizer)
        overlapping = (s for s in self._series if wanted & networks.parameter_ids(s.optimizer))
        if series := next(overlapping, None):
            series.optimizer = optimizer  # the next phase, as after unfreezing
            return True
        is_of_ours = any(wanted & networks.ids_in(each) for each in self._networks.values())
        # Meta-learning makes optimizers for copies of a network before the outer one steps.
        is_short = self._step < _MOST_STEPS_OF_AN_INNER_LOOP
        self._has_inner_loop |= is_short and not all(series.steps for series in self._series)
        if not (is_of_ours or self._has_inner_loop):
            return False
        if self._latecomer is None:
            # A file store cannot hold both `loss` and `loss/other`.
            suffix = "/other" if self._series[0].suffix else "_other"
            self._series.append(latecomer := _Series(suffix, optimizer, self._step))
            self._latecomer = latecomer
        self._latecomer.optimizer = optimizer
        return True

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
                    by_place = len(batch.tensors) - len(batch.keywords)
                    names = default_names(network, by_place)[:by_place] + batch.keywords
                self.training.see_batch(batch.tensors, names, by_keyword=bool(names), of=network)

    def step(self, optimizer: Any, loss: Any) -> None:
        """The run's step is that of the optimizer that has made the most."""
        if (series := self._series_of(optimizer)) is None:
            return
        training = self.training
        self.used.add(optimizer)
        own, series.steps = series.steps, series.steps + 1
        self._step = max(self._step, series.first_step + own)
        metrics = {} if loss is None else {f"loss{series.suffix}": loss}
        metrics[f"lr{series.suffix}"] = paddle_core.learning_rate(optimizer)
        is_due = training.is_step_due(own) if training.options.log_every_n_step else _is_due(own)
        training.report(metrics, self._step, is_logged=is_due)
        series.unlogged = None if is_due else (metrics, self._step)

    def _end(self, ending: Ending) -> None:
        training = self.training
        for series in self._series:
            if series.unlogged and not training.options.log_every_n_step:
                training.report(*series.unlogged)
        training.flush()
        if ending.status == "FINISHED":
            training.complete()
        self._series, self._networks, self._latecomer = [], {}, None
