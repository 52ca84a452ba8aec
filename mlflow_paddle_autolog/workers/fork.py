"""Calls a function in a forked child, which has this process's memory and cannot disturb it."""

import gc
import io
import os
import pickle
import random
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import NoReturn

from ..signals import limits
from . import activity, isolation, pipes, server
from .process import WorkerLost, ended_by

# It may have inherited a lock, or a pool of threads, without the threads.
_WAITS_UNTIL_STUCK, _TICKS_OF_POLLING = 10, 20


class Unforkable(WorkerLost):
    """The work may well succeed in another process. No child was made, or it sleeps for good."""


def _serve(work: Callable[[], object], ends: list[int], drawn: tuple[object, ...]) -> NoReturn:
    try:
        gc.disable()  # or the parent's garbage would delete its temporary files here
        limits.leave_parents_signals()
        limits.end_before_parent()
        isolation.isolate(keep=ends)
        random.setstate(drawn)  # a fork seeds it anew, and two children must draw alike
        requests, replies = io.FileIO(ends[0]), io.FileIO(ends[1], "w")
        while True:
            pipes.send(replies, server.reply_of(work))
            work = pickle.loads(pipes.receive(requests))
    finally:
        os._exit(0)


class Fork:
    """Linux only. As a worker's `Replies`, it gives a reply or a `WorkerLost`."""

    def __init__(self, work: Callable[[], object]) -> None:
        (requests, asking), (reading, replies) = os.pipe(), os.pipe()
        self._pipe, self._requests = io.FileIO(reading), io.FileIO(asking, "w")
        self._asleep: list[int] = []  # its CPU time at each look since it last ran
        self._pid, drawn = 0, random.getstate()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._pid = os.fork()
            if self._pid == 0:
                _serve(work, [requests, replies], drawn)
        except OSError as error:
            self.stop()
            raise Unforkable(f"no process could be forked ({error.strerror})") from None
        finally:
            os.close(requests)
            os.close(replies)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def request(self, work: Callable[[], object]) -> None:
        """Further work, which must pickle. If the child has gone, `get` says so."""
        with suppress(OSError):
            pipes.send(self._requests, pickle.dumps(work))

    def get(self, timeout: float) -> bytearray | WorkerLost:
        (poll := select.poll()).register(self._pipe, select.POLLIN)
        with suppress(EOFError, OSError):
            if poll.poll(timeout * 1000):
                return pipes.receive(self._pipe)
            state, used = activity.state_and_ticks(str(self._pid))
            self._asleep = [*self._asleep, used] if state == "S" else []
            ticks = self._asleep[-_WAITS_UNTIL_STUCK:]
            if len(ticks) == _WAITS_UNTIL_STUCK and ticks[-1] - ticks[0] <= _TICKS_OF_POLLING:
                return Unforkable("its forked child waits for a thread that only the parent has")
            if state != "Z":  # another thread's fork may hold the pipe open
                raise Empty
        status = self.stop()
        return WorkerLost(f"its forked child {ended_by(status) if status < 0 else 'has ended'}")

    def stop(self) -> int:
        """Returns its exit status, once it is no child that the script's `os.wait` could find."""
        pid, self._pid = self._pid, 0
        self._pipe.close()
        self._requests.close()
        with suppress(ChildProcessError, ProcessLookupError):  # the script ignores SIGCHLD
            if pid and (found := os.waitpid(pid, os.WNOHANG))[0] == 0:
                os.kill(pid, signal.SIGKILL)
                found = os.waitpid(pid, 0)
            return os.waitstatus_to_exitcode(found[1]) if pid else 0
        return 0
