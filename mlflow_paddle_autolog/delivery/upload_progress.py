"""Tells how far an upload has come, which MLflow does not report.

One file can take longer than `flush_timeout`. Whatever library or thread sends it, whole or in
parts, the kernel knows how many bytes the other end has taken. So a thread asks the kernel.
"""

import ctypes
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

SMALL_FILE = 2**16  # it is sent at once
ASSUMED_BYTES_A_SECOND = 100_000  # where the system does not count
_STEP = 2**14  # less, between two answers, is an ordinary request
_SECONDS_BETWEEN_LOOKS = 0.25
_TCP_INFO = struct.Struct("120xQQ")  # Linux's `tcp_info`, up to bytes_acked and bytes_received

Measure = Callable[[], int]  # gives the number of bytes so far


def _connections() -> dict[int, tuple[int, int]]:
    """The bytes sent and received on each TCP connection of this process, by its inode."""
    found: dict[int, tuple[int, int]] = {}
    if sys.platform != "linux":
        return found
    with suppress(OSError):
        # Not through `socket`: an object made from a descriptor may change its mode, or close it.
        ask, info = ctypes.PyDLL(None).getsockopt, ctypes.create_string_buffer(_TCP_INFO.size)
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            length = ctypes.c_uint32(_TCP_INFO.size)
            failed = ask(
                descriptor, socket.IPPROTO_TCP, socket.TCP_INFO, info, ctypes.byref(length)
            )
            if not failed and length.value == _TCP_INFO.size:
                with suppress(OSError):  # it was closed meanwhile
                    found[os.fstat(descriptor).st_ino] = _TCP_INFO.unpack(info.raw)
    return found


@dataclass
class _Connection:
    sent: int = 0
    received: int = 0
    unanswered: int = 0  # sent since the last answer, and not yet counted
    counted: int = 0

    def update(self, sent: int, received: int) -> None:
        self.unanswered = max(sent - self.sent, 0) + self.unanswered * (received == self.received)
        self.sent, self.received = sent, received
        if self.unanswered >= _STEP:
            self.counted, self.unanswered = self.counted + self.unanswered, 0


def over_network(size: int) -> Measure:
    """Count the bulk that the process's connections send from now on.

    None counts for much more than the file's size, so that the script's own traffic cannot hide
    for long that the upload hangs.
    """
    began, most = time.monotonic(), size + size // 8
    known = {inode: _Connection(*counts) for inode, counts in _connections().items()}

    def measure() -> int:
        for inode, counts in _connections().items():
            known.setdefault(inode, _Connection()).update(*counts)
        if not any(each.sent for each in known.values()):
            return min(int((time.monotonic() - began) * ASSUMED_BYTES_A_SECOND), size)
        return sum(min(each.counted, most) for each in known.values())

    return measure


def into_folder(folder: str) -> Measure:
    """For an artifact store that is a folder, perhaps on a slow network file system."""

    def measure() -> int:
        with os.scandir(folder) as entries:
            return sum(os.stat(entry.path).st_size for entry in entries)

    return measure


@contextmanager
def reported(measure: Measure, report: Callable[[int], None]) -> Iterator[None]:
    has_ended = threading.Event()

    def look() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(OSError):
                report(measure())

    with suppress(RuntimeError):  # Python 3.12 starts no thread at exit
        threading.Thread(target=look, name="mlflow-paddle", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
