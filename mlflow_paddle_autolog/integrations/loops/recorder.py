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
from .session import LoopSession


class _OfThread(threading.local):
    session: LoopSession | None = None
    loss: Any = None  # the sum of those since the last step


class Recorder(paddle_steps.Listener):
    def __init__(self, options: Options, front_end: FrontEnd) -> None:
        self._options, self._front_end = options, front_end
        self._reporter = Reporter(options.silent)
        self._own, self._calls = _OfThread(), networks.Calls()
        self._sessions: weakref.WeakSet[LoopSession] = weakref.WeakSet()
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()
        # The optimizers that no session has had yet, oldest first, with the thread that made each.
        self._new: weakref.WeakKeyDictionary[Any, threading.Thread] = weakref.WeakKeyDictionary()
        self._older = weakref.WeakSet(networks.alive(paddle.optimizer.Optimizer))
        for optimizer in self._older:
            self.on_optimizer(optimizer)

    def on_optimizer(self, optimizer: Any) -> None:
        if paddle_gradients.parameters_of(optimizer) and not self._is_anothers():
            self._new[optimizer] = threading.current_thread()
            self._calls.watch()

    def on_fault(self, error: Exception) -> None:
        self._reporter.report("the training loop", error)

    @staticmethod
    def _is_anothers() -> bool:
        training = current_training()
        is_open = training and training.front_end != "loop" and training.purpose is Purpose.TRAINING
        return bool(is_open) or is_inside_front_end() or Tracker.is_in_use()

    def on_backward(self, loss: Any) -> None:
        own = self._own
        loss = loss if loss.size == 1 else loss.detach().sum()  # whose gradient Paddle has taken
        # On the host, a number is cheaper to keep than a tensor, and there is nothing to wait for.
        loss = loss.item() if loss.place.is_cpu_place() else loss.detach().astype("float32")
        own.loss = loss if own.loss is None else own.loss + loss

    def on_clear(self, optimizer: Any) -> None:
        """With several optimizers, one may be cleared between another's backward pass and step."""
        if (session := self._own.session) and session.has_one_optimizer:
            self._own.loss = None

    def before_update(self, optimizer: Any) -> None:
        """The session begins here, so that its first step has gradients."""
        is_new = self._new.pop(optimizer, None) is not None
        session = None if self._is_anothers() else self._session_for(optimizer)
        steps = session.steps_of(optimizer) if session else 0
        if session and steps < 2:
            session.see_batches()
        if session and steps == 0 and session.lacks_a_batch:
            self._calls.watch()
        elif (is_new or (session and steps < 2)) and not self._new:
            self._calls.stop()

    def _session_for(self, optimizer: Any) -> LoopSession | None:
        earlier, active = self._own.session, mlflow.active_run()
        together, has_inner_loop = [], False
        if earlier and not earlier.training.is_finished:
            is_in_run = active is None or earlier.training.is_in_run(active.info.run_id)
            if is_in_run and earlier.takes(optimizer):
                return earlier
            # One from a training that we have ended is back, so they train in turns after all.
            has_inner_loop = is_in_run and optimizer in self._used
            earlier.training.finish("FINISHED")
        if self._options.exclusive and mlflow.active_run():
            return None
        if not self._front_end.may_be_logged(self._options):
            return None
        if earlier:
            self._used |= earlier.used
            together = list(earlier.used) if has_inner_loop or optimizer in earlier.used else []
        optimizers = list(dict.fromkeys([optimizer, *together, *self._take_companions(optimizer)]))
        self._own.session = LoopSession(self._options, optimizers, self._calls, has_inner_loop)
        self._sessions.add(self._own.session)
        return self._own.session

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
        own = self._own
        loss, own.loss = own.loss, None
        if own.session and not self._is_anothers():
            own.session.step(optimizer, loss)

    def end_before_run(self, is_nested: bool) -> None:
        """The script starts a run, which a run that we made must not be in the way of."""
        if (session := self._own.session) and session.training.owns_run and not is_nested:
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
