"""Listens to Paddle's steps for `log_loops`, and opens and ends a session for each loop."""

import threading
import weakref
from typing import Any

import mlflow
import paddle

from ...faults import Reporter
from ...internals import paddle_gradients, paddle_steps
from ...options import Options
from ...training import Purpose, current_training
from ...training.tracker import Tracker
from ..front_end import FrontEnd, is_inside_front_end
from . import networks
from .loaders import Feed
from .losses import Losses
from .session import LoopSession

_STEPS_TRACED = 3  # enough to learn whether the losses of several optimizers come in turn


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.session: LoopSession | None = None
        self.losses = Losses()


class Recorder(paddle_steps.Listener):
    def __init__(self, options: Options, front_end: FrontEnd) -> None:
        self._options, self._front_end = options, front_end
        self._reporter = Reporter(options.silent)
        self._own, self._calls = _OfThread(), networks.Calls(front_end, self._on_evaluation)
        front_end.wrap(paddle.io.DataLoader, "__iter__", self._calls.loaders.iterate)
        self._sessions: weakref.WeakSet[LoopSession] = weakref.WeakSet()
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()  # the optimizers of ended sessions
        self._ignored: weakref.WeakSet[Any] = weakref.WeakSet()
        # The optimizers that no session has had yet, oldest first, with the thread that made each.
        self._new: weakref.WeakKeyDictionary[Any, threading.Thread] = weakref.WeakKeyDictionary()
        self._older = weakref.WeakSet(networks.alive(paddle.optimizer.Optimizer))
        for optimizer in self._older:
            self.on_optimizer(optimizer)

    def on_optimizer(self, optimizer: Any) -> None:
        is_own = type(optimizer).__name__ not in paddle_steps.FOLLOWERS
        if is_own and paddle_gradients.parameters_of(optimizer) and not self._is_anothers():
            self._own.losses.clear()
            self._new[optimizer] = threading.current_thread()
            self._calls.watch()

    def _on_evaluation(self, network: Any, feed: Feed) -> None:
        if (session := self._session) and not self._is_anothers():
            session.see_evaluation(network, feed)

    def on_fault(self, error: Exception) -> None:
        self._reporter.report("the training loop", error)

    @staticmethod
    def _is_anothers() -> bool:
        training = current_training()
        is_open = training and training.front_end != "loop" and training.purpose is Purpose.TRAINING
        return bool(is_open) or is_inside_front_end() or Tracker.is_in_use()

    @property
    def _session(self) -> LoopSession | None:
        session = self._own.session
        return session if session and not session.training.is_finished else None

    def _has_several_optimizers(self) -> bool:
        return session.has_several_optimizers if (session := self._session) else len(self._new) > 1

    def on_backward(self, loss: Any) -> None:
        is_early = (session := self._session) is None or session.step_number < _STEPS_TRACED
        is_traced = is_early and self._has_several_optimizers() and not self._is_anothers()
        self._own.losses.add(loss, is_traced=is_traced)
        # With a new optimizer, it may be the next training's.
        if session and session.asks_for_loss and not self._new and not self._is_anothers():
            session.see_loss(loss)

    def on_clear(self) -> None:
        """With several optimizers, one may be cleared between another's backward pass and step."""
        self._own.losses.clear(only_spoilt=self._has_several_optimizers())

    def on_clip(self, parameters: list[Any]) -> None:
        """A new optimizer's session must begin now, to read its first gradients unclipped."""
        if self._new and self._options.log_gradients:
            clipped = set(map(id, parameters))
            owners = (each for each in list(self._new) if clipped & networks.parameter_ids(each))
            if optimizer := next(owners, None):
                self.before_update(optimizer)

    def before_update(self, optimizer: Any) -> None:
        """The session begins here, so that its first step has gradients."""
        is_new = self._new.pop(optimizer, None) is not None
        session = None if self._is_anothers() else self._session_for(optimizer)
        steps = session.steps_of(optimizer) if session else 0
        if session and steps < 2:
            session.see_batches()
        if session and (is_new or self._calls.loaders.passes):
            session.see_training_data(optimizer, is_new=is_new)
        self._calls.loaders.has_yielded = False
        if session and steps == 0 and session.lacks_a_batch:
            self._calls.watch()
        elif (is_new or (session and steps < 2)) and not self._new:
            self._calls.stop()

    def _session_for(self, optimizer: Any) -> LoopSession | None:
        earlier, active = self._own.session, mlflow.active_run()
        session = self._session
        is_in_run = session and (active is None or session.training.is_in_run(active.info.run_id))
        if session and is_in_run and session.has(optimizer):
            return session
        if optimizer in self._ignored:
            return None
        if session and not is_in_run:
            session.training.finish("FINISHED")
            session = None
        is_excluded = self._options.exclusive and session is None and mlflow.active_run()
        if is_excluded or not self._front_end.may_be_logged(self._options):
            return None
        if self._is_for_copy(optimizer):
            self._ignored.add(optimizer)
            return None
        owners = self._calls.owners(optimizer)
        if session and session.takes(optimizer, owners):
            return session
        if session and (session.is_shared or not owners):  # it optimizes an input, say
            self._ignored.add(optimizer)
            return None
        is_back = session is not None and optimizer in self._used  # they train in turns after all
        if session:
            session.training.finish("FINISHED")
        together = list(earlier.used) if earlier and (is_back or optimizer in earlier.used) else []
        self._used |= earlier.used if earlier else set()
        optimizers = list(dict.fromkeys([optimizer, *together, *self._take_companions(optimizer)]))
        self._own.session = LoopSession(self._options, optimizers, self._calls, is_back)
        self._sessions.add(self._own.session)
        return self._own.session

    def _is_for_copy(self, optimizer: Any) -> bool:
        """As in meta-learning, whose outer optimizer is the one to follow."""
        others = [*self._new, *(self._session.used if self._session else ())]
        first = paddle_gradients.parameters_of(optimizer)[:1]
        return any(paddle_gradients.is_copy_of(p, each) for p in first for each in others)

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
        if (session := self._session) and not self._is_anothers():
            session.step(optimizer, loss)

    def end_before_run(self, is_nested: bool) -> None:
        """The script starts a run, which a run that we made must not be in the way of."""
        self._own.losses.clear()
        if (session := self._session) and session.training.owns_run and not is_nested:
            session.training.finish("FINISHED")

    def end_with_run(self, run_id: str, status: str) -> None:
        for session in list(self._sessions):
            if session.training.is_in_run(run_id) and not session.training.is_finished:
                session.training.finish(status)

    def end_with_script(self, error: BaseException | None) -> None:
        for session in list(self._sessions):
            thread = session.training.thread
            if thread is threading.main_thread() or not thread.is_alive():
                session.training.finish_after(error)

    def undo(self) -> None:
        paddle_steps.stop_listening(self)
        self._calls.stop()
        for session in list(self._sessions):
            session.training.finish("FINISHED")
