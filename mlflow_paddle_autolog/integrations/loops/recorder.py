"""Listens to Paddle's steps for `log_loops`, and opens and ends a session for each loop."""

import threading
import weakref
from typing import Any

import mlflow
import paddle

from ...faults import Reporter
from ...internals import paddle_steps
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
        # Those that have made no step yet, oldest first, with the thread that made each.
        self._unused: weakref.WeakKeyDictionary[Any, threading.Thread] = weakref.WeakKeyDictionary()
        for optimizer in networks.alive(paddle.optimizer.Optimizer):
            self.on_optimizer(optimizer)

    def on_optimizer(self, optimizer: Any) -> None:
        if not self._is_anothers():
            self._unused[optimizer] = threading.current_thread()
            self._calls.watch()

    def on_fault(self, error: Exception) -> None:
        self._reporter.report("the training loop", error)

    @staticmethod
    def _is_anothers() -> bool:
        training = current_training()
        is_open = training and training.front_end != "loop" and training.purpose is Purpose.TRAINING
        return bool(is_open) or is_inside_front_end() or Tracker.is_in_use()

    def on_backward(self, loss: Any) -> None:
        own, loss = self._own, loss.detach()
        loss = loss if loss.size == 1 else loss.sum()  # of which Paddle has taken the gradient
        own.loss = loss if own.loss is None else own.loss + loss.astype(own.loss.dtype)

    def on_clear(self, optimizer: Any) -> None:
        """With several optimizers, one may be cleared between another's backward pass and step."""
        if (session := self._own.session) and session.has_one_optimizer:
            self._own.loss = None

    def before_update(self, optimizer: Any) -> None:
        """The session begins here, so that its first step has gradients."""
        own, is_first = self._own, self._unused.pop(optimizer, None) is not None
        if own.session and own.session.training.is_finished:
            own.session = None
        if not self._is_anothers():
            self._choose_session(optimizer)
            if is_first and own.session:
                own.session.see_batches()
        if is_first and not self._unused:
            self._calls.stop()

    def _choose_session(self, optimizer: Any) -> None:
        own, active, thread = self._own, mlflow.active_run(), threading.current_thread()
        waiting = (
            [each for each, maker in self._unused.items() if maker is thread]
            if self._unused
            else []
        )
        if session := own.session:
            is_in_run = active is None or session.training.is_in_run(active.info.run_id)
            if is_in_run and session.goes_on_with(optimizer, bool(waiting)):
                return
            own.session = None
            session.training.finish("FINISHED")
        is_excluded = self._options.exclusive and mlflow.active_run()
        if not is_excluded and self._front_end.may_be_logged(self._options):
            own.session = LoopSession(self._options, [optimizer, *waiting], self._calls)
            self._sessions.add(own.session)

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
