"""The training process's side of a worker: starts it, calls it, and outlives it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import IO, Any

from ..credentials import mask_credentials
from ..faults import describe
from ..options import CHILDREN_VARIABLE
from . import detached, server

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {server.__name__} import serve; serve()"
_NO_DEVICES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "XPU_VISIBLE_DEVICES",
    "CUSTOM_DEVICE_ROOT",
)
_OF_A_RANK = ("FLAGS_selected_", "PADDLE_TRAINER", "PADDLE_CURRENT_ENDPOINT", "PADDLE_MASTER")


class WorkerLost(Exception):
    """It crashed, ran out of memory, or took too long."""


Replies = SimpleQueue[bytearray | WorkerLost]


def environment() -> dict[str, str]:
    """A worker's: it sees no device, records nothing, and is no rank of a distributed job."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_OF_A_RANK)}
    return kept | dict.fromkeys([*_NO_DEVICES, CHILDREN_VARIABLE], "")


def ended_by(status: int) -> str:
    sent = signal.Signals(-status).name
    return f"was ended by {sent}" + ", perhaps for lack of memory" * (sent == "SIGKILL")


def _cause_of_end(name: str, process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> str:
    if (status := process.wait()) < 0:
        return f"the {name} {ended_by(status)}"
    errors.seek(max(errors.seek(0, os.SEEK_END) - 300, 0))
    last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return mask_credentials(f"the {name} ended with status {status}. {last_line}".rstrip(". "))


class Worker:
    """One process, and the thread that passes its messages."""

    def __init__(self, name: str, warm_up: Callable[[], object], delay: float) -> None:
        self._name = name
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: SimpleQueue[tuple[bytes, Replies] | None] = SimpleQueue()
        self._has_started = threading.Event()
        if delay:
            timer = threading.Timer(delay, self.request, (server.prepare, warm_up))
            timer.daemon = True
            timer.start()
        else:
            self.request(server.prepare, warm_up)
        threading.Thread(target=self._serve, name=f"mlflow-paddle-{name}", daemon=True).start()
        self._has_started.wait()  # a loader's worker that forked meanwhile would hold its pipes

    def request(self, function: Callable[..., object], *arguments: object) -> Replies:
        replies: Replies = SimpleQueue()
        self._requests.put((pickle.dumps((function, arguments)), replies))
        return replies

    def _serve(self) -> None:
        unanswered = []
        try:
            with tempfile.TemporaryFile() as errors:
                with self._launch(errors) as process, suppress(EOFError, OSError):
                    for message, replies in iter(self._requests.get, None):
                        unanswered = [replies]
                        server.send(process.stdin, message)
                        replies.put(server.receive(process.stdout))
                    return
                lost = WorkerLost(_cause_of_end(self._name, process, errors))
        except Exception as error:
            lost = WorkerLost(f"the {self._name} did not start: {describe(error)}")
        finally:
            self._has_started.set()
        for replies in chain(unanswered, (each for _, each in iter(self._requests.get, None))):
            replies.put(lost)

    def _launch(self, errors: IO[bytes]) -> Any:
        self._process = detached.start(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment(),
        )
        self._has_started.set()
        return self._process

    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        """Returns once it can write no more files."""
        self._requests.put(None)
        if self._process:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)

    def close_pipes(self) -> None:
        if self._process:
            detached.disown(self._process)


class WorkerPool:
    """Keeps one worker for the whole process, and lends it to one job at a time."""

    def __init__(self, name: str, warm_up: Callable[[], object], delay: float = 0) -> None:
        """The worker calls `warm_up` after `delay` seconds. Its module must be quick to import."""
        self._new_worker = partial(Worker, name, warm_up, delay)
        self._lock = threading.RLock()
        self._idle: Worker | None = None
        self._lent: list[Worker] = []  # two, if a signal's handler saves during an export
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    @contextmanager
    def lend(self, *, wait: bool = True) -> Iterator[Worker | None]:
        if not self._lock.acquire(wait):
            yield None
            return
        try:
            worker, self._idle = self._idle, None
            if worker and not worker.is_alive():
                worker.stop()
                worker = None
            self._lent.append(worker := worker or self._new_worker())
            try:
                yield worker
            finally:
                self._lent.remove(worker)
                if self._idle:
                    self._idle.stop()
                self._idle = worker
        finally:
            self._lock.release()

    def start(self, function: Callable[..., object] | None = None, *arguments: object) -> None:
        """Start the worker unless it runs, and let it call a function while nobody waits."""
        with self.lend(wait=False) as worker:
            if worker and function:
                worker.request(function, *arguments)

    def _forget(self) -> None:
        """For a forked child: the worker is its parent's, and must notice the parent's death."""
        for worker in filter(None, [self._idle, *self._lent]):
            worker.close_pipes()
        self._lock, self._idle, self._lent = threading.RLock(), None, []
