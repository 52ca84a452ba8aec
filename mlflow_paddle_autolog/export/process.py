"""The training process's side of the exporter: its calls, and how long they may take."""

import pickle
import time
from collections.abc import Callable
from queue import Empty
from typing import TypeVar

from ..faults import Reporter
from ..workers.fork import Fork
from ..workers.process import Replies, WorkerLost, WorkerPool
from . import start_up

T = TypeVar("T")

SECONDS_BEFORE_NOTICE = 10.0
_SECONDS_BETWEEN_NOTICES = 60.0

_pool = WorkerPool("exporter", start_up.warm_up)
start = _pool.start


class Export:
    """The calls to the exporter for one model, which together may take `timeout` seconds."""

    def __init__(self, what: str, timeout: float, reporter: Reporter) -> None:
        self._what, self._timeout, self._reporter = what, timeout, reporter
        self._spent = 0.0
        self._child: Fork | None = None
        self._next_notice = SECONDS_BEFORE_NOTICE

    def call(self, function: Callable[..., T], *arguments: object, is_last: bool = False) -> T:
        """Return what the function returns in the exporter, or raise what it raises there.

        `is_last` is for a function that leaves the process unfit for any other.
        """
        with _pool.lend() as exporter:
            assert exporter
            try:
                value, error = pickle.loads(self._wait_for(exporter.request(function, *arguments)))
                if isinstance(error, MemoryError):
                    raise WorkerLost("the exporter ran out of memory")
            except BaseException:  # Ctrl-C among them
                exporter.stop()
                raise
            if is_last:
                exporter.stop()
        if error:
            raise error
        return value

    def call_forked(self, work: Callable[[], T], *, in_any_child: bool = False) -> T:
        """As `call`, in a forked child. That stays until the next one, or until `close`.

        `in_any_child` is for work that pickles, and can do with the last child's memory.
        """
        try:
            if in_any_child and self._child:
                self._child.request(work)
            else:
                self.close()
                self._child = Fork(work)
            value, error = pickle.loads(self._wait_for(self._child))
        except BaseException:
            self.close()
            raise
        if error:
            raise WorkerLost("it ran out of memory") if isinstance(error, MemoryError) else error
        return value

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def renew(self, at_least: float = 0) -> None:
        """Start its time anew, for a check that must follow even a trace that has used it up."""
        self._timeout, self._spent = max(self._timeout, at_least), 0.0

    def _wait_for(self, replies: Replies | Fork) -> bytearray:
        while self._spent < self._timeout:
            if self._spent >= self._next_notice:
                self._next_notice += _SECONDS_BETWEEN_NOTICES
                self._reporter.inform(
                    f"Still exporting {self._what}, after {self._spent:.0f} s. It is given up "
                    f"after {self._timeout:g} s (`export_timeout`), and the weights are kept."
                )
            began = time.monotonic()
            try:
                # In short waits, because a signal may reach another thread than this one.
                reply = replies.get(timeout=min(0.2, self._timeout - self._spent))
            except Empty:
                continue
            finally:
                # Time that a scheduler kept the job suspended for does not count.
                self._spent += min(time.monotonic() - began, 1.0)
            if isinstance(reply, WorkerLost):
                raise reply
            return reply
        raise WorkerLost(f"it took longer than `export_timeout`, {self._timeout:g} s")
