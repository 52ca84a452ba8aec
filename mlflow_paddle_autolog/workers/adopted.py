"""Keeps a script that adopts orphans from waiting for ours.

A container's first process adopts every orphan, so no process that it starts can leave it.
"""

import errno
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..patching import Patch

_ours: set[int] = set()


def _children() -> set[int]:
    found: set[int] = set()
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has ended
            found.update(map(int, (thread / "children").read_text().split()))
    return found


def _wait(
    any_child: tuple[int, ...], original: Callable[..., Any], /, *args: Any, **kw: Any
) -> Any:
    if args[: len(any_child)] == any_child and (children := _children()) and children <= _ours:
        raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
    return original(*args, **kw)


@functools.cache
def _patch_waits() -> None:
    # With the first arguments by which each is asked for any child.
    waits = {"wait": (), "wait3": (), "waitpid": (-1,), "wait4": (-1,), "waitid": (os.P_ALL,)}
    for name in waits.keys() & vars(os).keys():
        Patch(os, name, functools.partial(_wait, waits[name]))


@contextmanager
def hidden(orphan: int) -> Iterator[None]:
    """For the life of an orphan of ours. It does nothing unless this process has adopted it."""
    with suppress(ChildProcessError):
        if os.waitpid(orphan, os.WNOHANG)[0] == 0:
            _ours.add(orphan)
            _patch_waits()
    try:
        yield
    finally:
        if orphan in _ours:
            with suppress(ChildProcessError):
                os.waitpid(orphan, 0)
            _ours.remove(orphan)
