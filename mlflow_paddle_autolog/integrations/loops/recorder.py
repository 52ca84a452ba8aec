"""Listens to Paddle's steps for `log_loops`, and begins and ends the training of each loop."""

import math
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import mlflow
import paddle

from ...faults import Reporter
from ...options import Options
from ...split_tensors import is_split
from ...training import Purpose, Training
from ...training.tracker import Tracker
from ...upstream import paddle_core, paddle_gradients, paddle_steps
from ..front_end import FrontEnd, is_inside_front_end
from . import networks
from .loaders import Feed
from .loop import Loop

_MOST_PENDING = 10_000  # a script may call `backward` for something else, and never clear
_STEPS_TRACED = 3  # enough to learn whether the losses of several optimizers come in turn
_MOST_COPIES = 10  # that are recorded one after another, as the folds of a cross-validation are
_INNER_LOOPS = (
    "A deepcopy of a network is trained as in an inner loop of meta-learning, so such trainings "
    "were left out of the record. To log them, use mlflow.paddle.Tracker."
)


class _Loss(NamedTuple):
    value: Any
    leaves: list[Any] | None  # of its graph, if that was walked


def _value_of(loss: Any) -> Any:
    if loss.is_dist():
        if is_split(loss):
            return loss.detach()  # never read: the training says why it is not logged
        loss = paddle_core.local(loss)
    if math.prod(loss.shape) != 1:  # `size` takes ten times as long
        loss = loss.detach().sum()  # whose gradient Paddle takes
    # On the host, a number is cheaper to keep than a tensor, and there is nothing to wait for.
    return loss.item() if loss.place.is_cpu_place() else loss.detach().astype("float32")


class Losses:
    """A loss goes to the next optimizer that steps, unless its graph shows that it is another's."""

    def __init__(self) -> None:
        self.pending: list[_Loss] = []
        self.are_tangled = False  # one has waited past another optimizer's step

    def add(self, loss: Any, *, is_traced: bool) -> None:
        leaves = paddle_gradients.leaves_of(loss) if is_traced or self.are_tangled else None
        self.pending.append(_Loss(_value_of(loss), leaves))
        del self.pending[:-_MOST_PENDING]

    def clear(self, *, only_spoilt: bool = False) -> None:
        """`only_spoilt` is for a loop that skips a batch, where not every loss may be cleared."""
        if not only_spoilt or any(
            type(v) is float and not math.isfinite(v) for v, _ in self.pending
        ):
            self.pending = []

    def take(self, optimizer: Any) -> Any:
        """Their sum, or None."""
        pending, self.pending, total = self.pending, [], None
        for loss in pending:
            if loss.leaves and not paddle_gradients.trains_any(optimizer, loss.leaves):
                self.pending.append(loss)
                self.are_tangled = True
            elif total is None or is_split(loss.value):
                total = loss.value
            elif not is_split(total):
                total = total + loss.value
        return total


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.loop: Loop | None = None
        self.updating: Loop | None = None  # whose optimizer is in the middle of its step
        self.losses = Losses()


class Recorder(paddle_steps.Listener):
    def __init__(self, options: Options, front_end: FrontEnd) -> None:
        self._options, self._front_end = options, front_end
        self._reporter = Reporter(options.silent)
        self._own, self._calls = _OfThread(), networks.Calls(front_end, self._on_evaluation)
        front_end.wrap(paddle.io.DataLoader, "__iter__", self._calls.loaders.iterate)
        self._loops: weakref.WeakSet[Loop] = weakref.WeakSet()
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()  # the optimizers of ended loops
        self._ignored: weakref.WeakSet[Any] = weakref.WeakSet()
        # The optimizers that no loop has had yet, oldest first, with the thread that made each.
        self._new: weakref.WeakKeyDictionary[Any, threading.Thread] = weakref.WeakKeyDictionary()
        self._outer: weakref.WeakSet[Any] = weakref.WeakSet()  # of networks whose copies train
        self._unfollowed = False  # a copy has trained since any of those stepped
        self._copies_in_a_row = 0
        self._older = weakref.WeakSet(networks.alive(paddle.optimizer.Optimizer))
        for optimizer in self._older:
            self.on_optimizer(optimizer)

    def on_optimizer(self, optimizer: Any) -> None:
        is_own = type(optimizer).__name__ not in paddle_steps.FOLLOWERS
        if is_own and paddle_gradients.parameters_of(optimizer) and not self._is_anothers():
            self._own.losses.clear()
            self._new[optimizer] = threading.current_thread()
            self._calls.watch()

    def _on_evaluation(self, network: paddle.nn.Layer, feed: Feed) -> None:
        if (loop := self._loop) and not self._is_anothers():
            loop.see_evaluation(network, feed)

    def on_fault(self, error: Exception) -> None:
        self._reporter.report("the training loop", error)

    @staticmethod
    def _is_anothers() -> bool:
        training = Training.current()
        is_open = training and training.front_end != "loop" and training.purpose is Purpose.TRAINING
        return bool(is_open) or is_inside_front_end() or Tracker.is_in_use()

    @property
    def _loop(self) -> Loop | None:
        loop = self._own.loop
        return loop if loop and not loop.training.is_finished else None

    def _has_several_optimizers(self) -> bool:
        return loop.has_several_optimizers if (loop := self._loop) else len(self._new) > 1

    def on_backward(self, loss: Any) -> None:
        is_early = (loop := self._loop) is None or loop.step_number < _STEPS_TRACED
        is_traced = is_early and self._has_several_optimizers() and not self._is_anothers()
        self._own.losses.add(loss, is_traced=is_traced)
        # With a new optimizer, it may be the next training's.
        if loop and loop.asks_for_loss and not self._new and not self._is_anothers():
            loop.see_loss(loss)

    def on_clear(self) -> None:
        """With several optimizers, one may be cleared between another's backward pass and step."""
        if (losses := self._own.losses).pending:
            losses.clear(only_spoilt=self._has_several_optimizers())

    def on_clip(self, parameters: list[Any]) -> None:
        """A new optimizer's loop must begin now, to read its first gradients unclipped."""
        if self._new and self._options.log_gradients:
            clipped = set(map(id, parameters))
            owners = (each for each in list(self._new) if clipped & networks.parameter_ids(each))
            if optimizer := next(owners, None):
                self.before_update(optimizer)

    def before_update(self, optimizer: Any) -> None:
        """The loop begins here, so that its first step has gradients."""
        is_new = self._new.pop(optimizer, None) is not None
        self._own.updating = loop = None if self._is_anothers() else self._loop_for(optimizer)
        steps = loop.steps_of(optimizer) if loop else 0
        if loop and steps < 2:
            loop.see_batches()
        if loop and (is_new or self._calls.loaders.passes):
            loop.see_training_data(optimizer, is_new=is_new)
        self._calls.loaders.has_yielded = False
        if loop and steps == 0 and loop.lacks_a_batch:
            self._calls.watch()
        elif (is_new or (loop and steps < 2)) and not self._new:
            self._calls.stop()

    def _loop_for(self, optimizer: Any) -> Loop | None:
        earlier, active = self._own.loop, mlflow.active_run()
        loop = self._loop
        is_in_run = loop and (active is None or loop.training.is_in_run(active.info.run_id))
        if loop and is_in_run and loop.has(optimizer):
            return loop
        if optimizer in self._ignored:
            return None
        if loop and not is_in_run:
            loop.training.finish("FINISHED")
            loop = None
        is_excluded = self._options.exclusive and loop is None and mlflow.active_run()
        if is_excluded or not self._front_end.may_be_logged(self._options):
            return None
        if self._is_for_inner_loop(optimizer):
            self._ignored.add(optimizer)
            return None
        owners = self._calls.owners(optimizer)
        if loop and loop.takes(optimizer, owners):
            return loop
        if loop and (loop.is_shared or not owners):  # it optimizes an input, say
            self._ignored.add(optimizer)
            return None
        is_back = loop is not None and optimizer in self._used  # they train in turns after all
        if loop:
            loop.training.finish("FINISHED")
        together = list(earlier.used) if earlier and (is_back or optimizer in earlier.used) else []
        self._used |= earlier.used if earlier else set()
        optimizers = list(dict.fromkeys([optimizer, *together, *self._take_companions(optimizer)]))
        self._own.loop = Loop(self._options, optimizers, self._calls, is_back)
        self._loops.add(self._own.loop)
        return self._own.loop

    def _is_for_inner_loop(self, optimizer: Any) -> bool:
        """In meta-learning a copy trains before the outer optimizer, which is the one to follow.

        A copy that trains only after its original is being fine-tuned, unless copies keep coming.
        """
        first, loop = paddle_gradients.parameters_of(optimizer)[:1], self._own.loop

        def is_copy_of(others: Iterable[Any]) -> bool:
            return any(paddle_gradients.is_copy_of(p, each) for p in first for each in others)

        if is_copy_of(self._new) or is_copy_of(self._outer):
            self._outer |= {each for each in self._new if is_copy_of([each])}
            self._unfollowed = True
            return True
        is_copy = any(map(paddle_gradients.is_copy, first))
        self._copies_in_a_row = (self._copies_in_a_row + 1) * is_copy
        if self._copies_in_a_row > _MOST_COPIES or (is_copy and loop and loop.is_shared):
            self._reporter.warn(_INNER_LOOPS)
            return True
        return False

    def _take_companions(self, optimizer: Any) -> list[Any]:
        """This thread's new optimizers of other weights. One from before `autolog` may be stale."""
        new = [each for each, maker in self._new.items() if maker is threading.current_thread()]
        own, found = networks.parameter_ids(optimizer), []
        called = set().union(*map(networks.ids_in, self._calls.batches))
        for each in new:
            del self._new[each]
            ids = networks.parameter_ids(each)
            if not ids & own and (each not in self._older or ids & called):
                found.append(each)
        return found

    def after_update(self, optimizer: Any) -> None:
        loss = self._own.losses.take(optimizer)
        if self._unfollowed and optimizer in self._outer:
            self._unfollowed = False
        loop, self._own.updating = self._own.updating, None
        if loop and not loop.training.is_finished:
            loop.step(optimizer, loss)

    def end_before_run(self, is_nested: bool) -> None:
        """The script starts a run, which a run that we made must not be in the way of."""
        self._own.losses.clear()
        if (loop := self._loop) and loop.training.owns_run and not is_nested:
            loop.training.finish("FINISHED")

    def end_with_run(self, run_id: str, status: str) -> None:
        for loop in list(self._loops):
            if loop.training.is_in_run(run_id) and not loop.training.is_finished:
                loop.training.finish(status)

    def end_with_script(self, error: BaseException | None) -> None:
        if self._unfollowed and error is None:
            self._reporter.warn(_INNER_LOOPS)
        for loop in list(self._loops):
            thread = loop.training.thread
            if thread is threading.main_thread() or not thread.is_alive():
                loop.training.finish_after(error)

    def undo(self) -> None:
        paddle_steps.stop_listening(self)
        self._calls.stop()
        if self._unfollowed:
            self._reporter.warn(_INNER_LOOPS)
        for loop in list(self._loops):
            loop.training.finish("FINISHED")
