"""Calls a function in a forked child, which has this process's memory and cannot disturb it."""

import ctypes
import gc
import io
import logging
import mmap
import os
import pickle
import random
import re
import select
import signal
import stat
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import NoReturn

from ..signals import limits
from . import server
from .process import WorkerLost, ended_by

LARGEST_TO_COPY = 2**24
_MAP_FIXED = 0x10
_SHARED = re.compile(r"^(\w+)-(\w+) rw.s", re.MULTILINE)
TICKS_IN_A_SECOND = 100
# It may have inherited a lock, or a pool of threads, without the threads.
_WAITS_UNTIL_STUCK, _TICKS_OF_POLLING = 10, 20


def _own_copy(descriptor: int) -> int:
    """A file that reads as this one does, from the same place, and whose writes go nowhere."""
    import fcntl

    about, access = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    if not stat.S_ISREG(about.st_mode) or access == os.O_WRONLY:
        is_source = access == os.O_RDONLY and not stat.S_ISFIFO(about.st_mode)  # /dev/urandom
        return os.dup(descriptor) if is_source and descriptor else os.open(os.devnull, os.O_RDWR)
    if access == os.O_RDWR and about.st_size <= LARGEST_TO_COPY:
        os.sendfile(copy := os.memfd_create("copy"), descriptor, 0, about.st_size)
    else:
        copy = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _unshare_files(keep: list[int]) -> None:
    for descriptor in sorted({int(name) for name in os.listdir("/proc/self/fd")} - {*keep}):
        with suppress(OSError):  # the listing's own has gone
            os.dup2(copy := _own_copy(descriptor), descriptor)
            os.close(copy)


def unshare_memory() -> None:
    """That of `multiprocessing`'s counters and locks, say. A large array can only be read."""
    libc, size_t = ctypes.CDLL(None), ctypes.c_size_t
    for span in _SHARED.findall(Path("/proc/self/maps").read_text(errors="replace")):
        start, end = (int(address, 16) for address in span)
        place = ctypes.c_void_p(start), size_t(end - start)
        if end - start > LARGEST_TO_COPY:
            libc.mprotect(*place, mmap.PROT_READ)
            continue
        # Not by reading it directly, which kills the process where a file has been cut short.
        with open("/proc/self/mem", "rb", buffering=0) as memory, suppress(OSError):
            content = os.pread(memory.fileno(), end - start, start)
            private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            libc.mmap(*place, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, size_t(0))
            ctypes.memmove(start, content, len(content))


def isolate(keep: list[int]) -> None:
    """From its files and streams. `keep` are the only descriptors that still lead to the parent."""
    _unshare_files(keep)
    # A notebook's streams and handlers reach their kernel by other ways than a descriptor.
    sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    logging.disable()
    warnings.simplefilter("ignore")


def state_and_ticks(folder: str) -> tuple[str, int]:
    """Its state, such as "R" for running, and its CPU time so far. `folder` is under /proc."""
    state, *others = Path("/proc", folder, "stat").read_text().rpartition(")")[2].split()
    return state, sum(map(int, others[10:12]))


class Unforkable(WorkerLost):
    """The work may well succeed in another process. No child was made, or it sleeps for good."""


def _serve(work: Callable[[], object], ends: list[int], drawn: tuple[object, ...]) -> NoReturn:
    try:
        gc.disable()  # or the parent's garbage would delete its temporary files here
        limits.leave_parents_signals()
        limits.end_before_parent()
        isolate(keep=ends)
        random.setstate(drawn)  # a fork seeds it anew, and two children must draw alike
        requests, replies = io.FileIO(ends[0]), io.FileIO(ends[1], "w")
        while True:
            server.send(replies, server.reply_of(work))
            work = pickle.loads(server.receive(requests))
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
            server.send(self._requests, pickle.dumps(work))

    def get(self, timeout: float) -> bytearray | WorkerLost:
        (poll := select.poll()).register(self._pipe, select.POLLIN)
        with suppress(EOFError, OSError):
            if poll.poll(timeout * 1000):
                return server.receive(self._pipe)
            state, used = state_and_ticks(str(self._pid))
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
