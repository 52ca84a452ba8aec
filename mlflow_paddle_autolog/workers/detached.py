"""Starts processes that are not the script's children, for which its `os.wait()` would wait.

A container's first process adopts every orphan, so no process that it starts can leave it. There,
ours are hidden from its waits instead.
"""

import errno
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..patching import Patch

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py").absolute())
_adopted: set[int] = set()


def _children() -> set[int]:
    found: set[int] = set()
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has ended
            found.update(map(int, (thread / "children").read_text().split()))
    return found


def _wait(
    any_child: tuple[int, ...], original: Callable[..., Any], /, *args: Any, **kw: Any
) -> Any:
    if args[: len(any_child)] == any_child and (children := _children()) and children <= _adopted:
        raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
    return original(*args, **kw)


@functools.cache
def _patch_waits() -> None:
    # With the first arguments by which each is asked for any child.
    waits = {"wait": (), "wait3": (), "waitpid": (-1,), "wait4": (-1,), "waitid": (os.P_ALL,)}
    for name in waits.keys() & vars(os).keys():
        Patch(os, name, functools.partial(_wait, waits[name]))


@contextmanager
def _hidden_if_adopted(orphan: int) -> Iterator[None]:
    """For the life of an orphan of ours, keep a script that has adopted it from waiting for it."""
    with suppress(ChildProcessError):
        if os.waitpid(orphan, os.WNOHANG)[0] == 0:
            _adopted.add(orphan)
            _patch_waits()
    try:
        yield
    finally:
        if orphan in _adopted:
            with suppress(ChildProcessError):
                os.waitpid(orphan, 0)
            _adopted.remove(orphan)


class _Detached(subprocess.Popen[Any]):
    """`poll`, `wait` and `kill` are about the command. `pid` and `returncode` are not."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self._status: int | None = None
        self._has_ended = threading.Event()
        self.channel, theirs = socket.socketpair()
        with theirs:
            for end in (self.channel, theirs):
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            arguments = str(theirs.fileno()), str(os.getpid()), *command
            super().__init__(
                [sys.executable, "-S", _SUPERVISOR, *arguments],
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # or a Ctrl-C between two jobs would end it
                **options,
            )
        threading.Thread(target=self._follow, name="mlflow-paddle-status", daemon=True).start()

    def _follow(self) -> None:
        status = super().wait() or -signal.SIGKILL  # unless the supervisor lives to say another
        with self.channel, suppress(OSError, ValueError):
            lines = socket.SocketIO(self.channel, "r")
            with _hidden_if_adopted(int(lines.readline())):
                status = int(lines.readline())
        self._status = status
        self._has_ended.set()

    def poll(self) -> int | None:
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        self._has_ended.wait(timeout)
        if self._status is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self._status

    def kill(self) -> None:
        with suppress(OSError):  # it has ended
            self.channel.shutdown(socket.SHUT_WR)


def start(command: list[str], **options: Any) -> "subprocess.Popen[Any]":
    """As `subprocess.Popen`. Windows has no way to wait for any child, so there it is one."""
    return (_Detached if hasattr(os, "fork") else subprocess.Popen)(command, **options)


def disown(process: "subprocess.Popen[Any]") -> None:
    """For a forked child: close its copies of what connects its parent to the process."""
    for end in (process.stdin, process.stdout, getattr(process, "channel", None)):
        if end:
            end.close()
