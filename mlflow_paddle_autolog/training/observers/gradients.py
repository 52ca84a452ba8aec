"""Norms of the gradients and the weights, read just before an optimizer uses them."""

import math
import threading
from dataclasses import dataclass
from typing import Any

from ...model.state import TrainState
from ...split_tensors import REASON, SplitTensorError, is_split
from ...upstream import paddle_core, paddle_gradients, paddle_steps
from ..context import Context
from ..deferred import Deferred
from ..events import Ending, LayerDiverged, StepEnded
from ..metrics import BY_STEP

_STEPS_WITHOUT_AN_INTERVAL = 10
_MOST_LAYERS = 200
_WHAT = "the gradients"


@dataclass
class _Updates:
    """Those of one optimizer."""

    optimizer: Any
    total: str  # what its global norms are called
    step: int  # of the latest
    measured: int | None = None  # the epoch, or else the interval, that has its measurement


@dataclass
class _Measurement:
    updates: _Updates
    at: int
    after: int  # the step of the update before it
    layers: list[str]
    squares: Any  # a tensor: for each layer its gradients', and then for each its weights'


class Gradients(paddle_steps.Listener):
    def __init__(self, context: Context, state: TrainState) -> None:
        self._context, self._counter, self._state = context, context.counter, state
        if state.is_split() or not paddle_gradients.are_readable():
            why = "the weights are split between ranks, or the graph is static"
            context.warn(f"log_gradients has no effect, because {why}.")
            return
        self._names = {id(p): name for name, p in state.network.named_parameters()}
        self._known: dict[str, _Updates] = {}  # by what their global norms are called
        self._loss: Any = None
        self._has_looked = False  # for the layer that is not finite
        self._clipped: dict[int, Any] = {}  # by parameter: its gradients' square before that
        self._owners: dict[int, _Updates] = {}  # by parameter
        self._unplaced: list[_Measurement] = []  # until the loop has said which step they are of
        self._is_told_first: bool | None = None  # whether it says so before the update
        self._held = Deferred(self._log, lambda: None)
        paddle_steps.listen(self)
        context.events.subscribe(Ending, self._end, _WHAT)
        if context.counter.axis == "step":
            context.events.subscribe(StepEnded, lambda event: self._place(event.step), _WHAT)

    def _place(self, step: int | None = None) -> None:
        """Without a `step`, they keep the one that was expected."""
        measurements, self._unplaced = self._unplaced, []
        for measured in measurements:
            # A loop that logs once an epoch numbers no updates, and they keep their own count.
            if step is not None and step > measured.after and not self._is_told_first:
                measured.at = measured.updates.step = step
                measured.updates.measured = self._period(step)
            self._held.add(measured)

    def _end(self, _: Ending) -> None:
        paddle_steps.stop_listening(self)
        self._place()
        self._held.flush()

    def on_fault(self, error: Exception) -> None:
        paddle_steps.stop_listening(self)
        if isinstance(error, SplitTensorError):
            self._context.warn(f"log_gradients has no effect, because the gradients are {REASON}.")
        else:
            self._context.recording.reporter.report(_WHAT, error)

    def hears(self) -> bool:
        return threading.current_thread() is self._context.thread

    def on_backward(self, loss: Any) -> None:
        self._loss = None if is_split(loss) else loss.detach()

    def on_clip(self, parameters: list[Any]) -> None:
        for parameter in parameters:
            key, updates = id(parameter), self._owners.get(id(parameter))
            is_fresh = key in self._names and key not in self._clipped
            if is_fresh and (updates is None or self._is_due(updates, self._next(updates))):
                self._clipped[key] = paddle_gradients.gradients_square(parameter)

    def before_update(self, optimizer: Any) -> None:
        loss, self._loss = self._loss, None
        if (updates := self._updates_of(optimizer)) is None:
            return
        if any(measured.updates is updates for measured in self._unplaced):
            self._place()
        if self._is_told_first is None:
            self._is_told_first = self._counter.axis == "step" and self._counter.step is not None
        step = self._next(updates)
        if self._is_due(updates, step):
            updates.measured = self._period(step)
            self._measure(updates, step)
        updates.step = step
        if self._clipped:
            for parameter in paddle_gradients.parameters_of(optimizer):
                self._clipped.pop(id(parameter), None)
        # After this update every layer may be NaN, but the loop must not wait for a device.
        is_read_anyway = self._counter.axis == "epoch"  # those front ends return each loss
        is_at_hand = loss is not None and (is_read_anyway or loss.place.is_cpu_place())
        if is_at_hand and not (self._has_looked or paddle_gradients.is_finite(loss)):
            self._has_looked = True
            self._name_layer()

    def _own(self, optimizer: Any) -> list[Any]:
        return [p for p in paddle_gradients.parameters_of(optimizer) if id(p) in self._names]

    def _updates_of(self, optimizer: Any) -> _Updates | None:
        """None for an optimizer of other networks. A new one succeeds any that it overlaps."""
        if found := next((u for u in self._known.values() if u.optimizer is optimizer), None):
            return found
        if not (own := set(map(id, self._own(optimizer)))):
            return None
        updates = next((self._owners[key] for key in own if key in self._owners), None)
        updates = updates or self._first_updates(optimizer)
        updates.optimizer = optimizer
        self._owners |= dict.fromkeys(own, updates)
        return updates

    def _first_updates(self, optimizer: Any) -> _Updates:
        given = self._state.optimizers.items()
        names = (name for name, each in given if paddle_core.inner_optimizer(each) is optimizer)
        name = next(names, str(len(self._known)) if self._known else "")
        total = f"{name}.norm" if name else "norm"
        return self._known.setdefault(total, _Updates(optimizer, total, -1))

    def _next(self, updates: _Updates) -> int:
        """Not every front end tells each of its steps."""
        return max(updates.step + 1, self._counter.next_step - bool(self._is_told_first))

    @property
    def _is_by_epoch(self) -> bool:
        return self._context.options.log_gradients is True and self._counter.axis == "epoch"

    def _period(self, step: int) -> int:
        if self._is_by_epoch:
            return self._counter.epoch or 0
        options = self._context.options
        every = None if options.log_gradients is True else options.log_gradients
        every = every or self._counter.interval or options.log_every_n_step
        return step // int(every or _STEPS_WITHOUT_AN_INTERVAL)

    def _is_due(self, updates: _Updates, step: int) -> bool:
        return updates.measured != self._period(step)

    def _layer_of(self, parameter: Any) -> str:
        name, parts = self._names[id(parameter)], self._state.parts
        network = next((f"{part}." for part in parts if name.startswith(f"{part}.")), "")
        layer = name.removeprefix(network).partition(".")[0]
        return network + ("norm_layer" if layer == "norm" else layer)  # `norm` is the global one

    def _measure(self, updates: _Updates, step: int) -> None:
        gradients: dict[str, list[Any]] = {}
        weights: dict[str, list[Any]] = {}
        for parameter in (p for p in self._own(updates.optimizer) if not p.stop_gradient):
            layer = self._layer_of(parameter)
            if (square := self._clipped.get(id(parameter))) is None:
                square = paddle_gradients.gradients_square(parameter)
            gradients.setdefault(layer, []).append(square)
            weights.setdefault(layer, []).append(paddle_gradients.square(parameter))
        if weights:
            squares = paddle_gradients.sums([*gradients.values(), *weights.values()])
            at = self._period(step) if self._is_by_epoch else step
            self._unplaced.append(_Measurement(updates, at, updates.step, list(weights), squares))
            if self._counter.axis == "epoch":
                self._place()

    def _log(self, measured: _Measurement) -> None:
        with self._context.guard(_WHAT):
            gradients, weights = measured.squares.numpy().astype(float).reshape(2, -1)
            by_layer = zip(measured.layers, weights, strict=True)
            if spoilt := [name for name, square in by_layer if math.isnan(square)]:
                note = f"The first layer that is NaN is {spoilt[0]!r}."
                self._context.events.tell(LayerDiverged(spoilt[0], note))
            elif not math.isfinite(gradients.sum()):
                # A loss scaler skips such a step, so the next one is measured in its place.
                measured.updates.measured = None
                return
            norms = {}
            for kind, squares in (("gradients", gradients), ("weights", weights)):
                named = zip(measured.layers[:_MOST_LAYERS], squares, strict=False)
                for name, square in [(measured.updates.total, squares.sum()), *named]:
                    norms[f"{kind}/{name}"] = math.sqrt(square)
            meaning = BY_STEP._replace(axis="epoch") if self._is_by_epoch else BY_STEP
            self._context.metrics.log_aside(norms, measured.at, meaning)

    def _name_layer(self) -> None:
        if key := self._state.diverged_weight():
            note = "The first layer whose weights are not finite is {!r}."
        else:
            parameters = self._state.network.named_parameters()
            key = next(
                (k for k, p in parameters if not paddle_gradients.has_finite_gradients(p)), ""
            )
            note = (
                "The weights were still finite, so look at the batch and the forward pass. The "
                "first layer whose gradients are not finite is {!r}."
            )
        if layer := key.rpartition(".")[0] or key:
            self._context.events.tell(LayerDiverged(layer, note.format(layer)))
