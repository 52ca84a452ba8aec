"""The training process's side of the exporter: starts it, calls it, and outlives it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeVar

from ...credentials import mask_credentials
from ...faults import Reporter, describe
from . import messages, server

T = TypeVar("T")

SECONDS_BEFORE_NOTICE = 10.0
_SECONDS_BETWEEN_NOTICES = 60.0
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {server.__name__} import serve; serve()"
_NO_DEVICES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "XPU_VISIBLE_DEVICES",
    "CUSTOM_DEVICE_ROOT",
)
_OF_A_RANK = ("FLAGS_selected_", "PADDLE_TRAINER", "PADDLE_CURRENT_ENDPOINT", "PADDLE_MASTER")


class ExporterLost(Exception):
    """It crashed, ran out of memory, or took too long."""


Replies = SimpleQueue[bytearray | ExporterLost]


def environment() -> dict[str, str]:
    """The exporter's: it sees no device, and is no rank of a distributed job."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_OF_A_RANK)}
    return kept | dict.fromkeys(_NO_DEVICES, "")


def _cause_of_end(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> str:
    if (status := process.returncode) < 0:
        name = signal.Signals(-status).name
        return f"the exporter was ended by {name}" + ", perhaps for lack of memory" * (status == -9)
    errors.seek(max(errors.seek(0, os.SEEK_END) - 300, 0))
    last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return mask_credentials(f"the exporter ended with status {status}. {last_line}".rstrip(". "))


class _Exporter:
    """One exporter process, and the thread that passes its messages."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: SimpleQueue[tuple[bytes, Replies] | None] = SimpleQueue()
        self._has_started = threading.Event()
        self.request(server.warm_up)
        # Linux ends the process with the thread that started it, so that is one of our own.
        threading.Thread(target=self._serve, name="mlflow-paddle-exporter", daemon=True).start()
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
                        messages.send(process.stdin, message)
                        replies.put(messages.receive(process.stdout))
                    return
                lost = ExporterLost(_cause_of_end(process, errors))
        except Exception as error:
            lost = ExporterLost(f"the exporter did not start: {describe(error)}")
        finally:
            self._has_started.set()
        for replies in chain(unanswered, (each for _, each in iter(self._requests.get, None))):
            replies.put(lost)

    def _launch(self, errors: IO[bytes]) -> Any:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment(),
            start_new_session=True,  # or a Ctrl-C between two exports would end it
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
        for pipe in (self._process.stdin, self._process.stdout) if self._process else ():
            if pipe:
                pipe.close()


class _Keeper:
    """Keeps one exporter for the whole process, and lends it to one export at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: _Exporter | None = None
        self._lent: list[_Exporter] = []  # two, if a signal's handler saves during an export

    @contextmanager
    def lend(self, *, wait: bool = True) -> Iterator[_Exporter | None]:
        if not self._lock.acquire(wait):
            yield None
            return
        try:
            exporter, self._idle = self._idle, None
            if exporter and not exporter.is_alive():
                exporter.stop()
                exporter = None
            self._lent.append(exporter := exporter or _Exporter())
            try:
                yield exporter
            finally:
                self._lent.remove(exporter)
                if self._idle:
                    self._idle.stop()
                self._idle = exporter
        finally:
            self._lock.release()

    def forget(self) -> None:
        """For a forked child: the exporter is its parent's, and must notice the parent's death."""
        for exporter in filter(None, [self._idle, *self._lent]):
            exporter.close_pipes()
        self._lock, self._idle, self._lent = threading.RLock(), None, []


_keeper = _Keeper()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keeper.forget)


def start(function: Callable[..., object] | None = None, *arguments: object) -> None:
    """Start the exporter unless it runs, and let it call a function while nobody waits."""
    with _keeper.lend(wait=False) as exporter:
        if exporter and function:
            exporter.request(function, *arguments)


class Export:
    """The calls to the exporter for one model, which together may take `timeout` seconds."""

    def __init__(self, what: str, timeout: float, reporter: Reporter) -> None:
        self._what, self._timeout, self._reporter = what, timeout, reporter
        self._spent = 0.0
        self._next_notice = SECONDS_BEFORE_NOTICE

    def call(self, function: Callable[..., T], *arguments: object, is_last: bool = False) -> T:
        """Return what the function returns in the exporter, or raise what it raises there.

        `is_last` is for a function that leaves the process unfit for any other.
        """
        with _keeper.lend() as exporter:
            assert exporter
            try:
                value, error = pickle.loads(self._wait_for(exporter.request(function, *arguments)))
                if isinstance(error, MemoryError):
                    raise ExporterLost("the exporter ran out of memory")
            except BaseException:  # Ctrl-C among them
                exporter.stop()
                raise
            if is_last:
                exporter.stop()
        if error:
            raise error
        return value

    def _wait_for(self, replies: Replies) -> bytearray:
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
            if isinstance(reply, ExporterLost):
                raise reply
            return reply
        raise ExporterLost(f"it took longer than `export_timeout`, {self._timeout:g} s")
