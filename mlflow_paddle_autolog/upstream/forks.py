"""Keeps a forked child from being stuck in another thread's transaction or import.

SQLite notes its locks in the memory of the process. A child that inherits such a note finds the
database locked for ever, since the thread that would unlock it is not in the child.
"""

import importlib._bootstrap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ..patching import Patch

T = TypeVar("T")

# A transaction that is older is waiting for another process, and no fork waits with it.
LONGEST_WAIT = 2.0

# Since when, by thread. There is no lock here, for a signal handler or a child to find taken.
_transactions: dict[int, float] = {}
_forks: dict[int, float] = {}
_guarded: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _others_in(begun: dict[int, float], seconds: float) -> bool:
    me, now = threading.get_ident(), time.monotonic()
    return any(thread != me and now - since < seconds for thread, since in begun.copy().items())


@contextmanager
def between_forks() -> Iterator[None]:
    """Other threads fork before this block or after it."""
    me = threading.get_ident()
    if me in _transactions:
        yield
        return
    try:
        _transactions[me] = time.monotonic()
        while _others_in(_forks, LONGEST_WAIT + 1):
            del _transactions[me]
            time.sleep(0.002)
            _transactions[me] = time.monotonic()
        yield
    finally:
        _transactions.pop(me, None)


@contextmanager
def _session(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    with between_forks(), make(*args, **kwargs) as session:
        yield session


def guarded(open_store: Callable[[], T]) -> T:
    """Open a store or a registry. If it is a database, its transactions come between forks."""
    with between_forks():
        store = open_store()
    if "ManagedSessionMaker" in getattr(store, "__dict__", ()) and store not in _guarded:
        Patch(store, "ManagedSessionMaker", _session)
        _guarded.add(store)
    return store


def _before_fork() -> None:
    _forks[threading.get_ident()] = time.monotonic()
    while _others_in(_transactions, LONGEST_WAIT):
        time.sleep(0.001)


def _in_parent() -> None:
    _forks.pop(threading.get_ident(), None)


def _in_child() -> None:
    _forks.clear()
    _transactions.clear()
    # MLflow imports in many of its calls, so our threads do too. Their locks would never open.
    locks = vars(importlib._bootstrap).get("_module_locks", {})
    for name, lock in list(locks.items()):
        if getattr(lock(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]
    # The parent's sender goes on using these connections. A database in memory lives in its own.
    for engine in filter(None, (getattr(store, "engine", None) for store in _guarded)):
        if engine.url.database not in (None, "", ":memory:"):
            engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
