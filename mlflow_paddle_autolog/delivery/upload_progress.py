"""Tells how far an upload has come, which MLflow does not report.

One file can take longer than `flush_timeout`. Every client library sends through Python's
sockets, whole or in parts, so that is where the bytes are counted.
"""

import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ..patching import Patch

BLOCK = 2**16  # a smaller file is sent at once
_SMALLEST_PAYLOAD = 2**12  # less is a header, or another thread's small talk
_SECONDS_BETWEEN_LOOKS = 0.25

Report = Callable[[int], None]  # is given the number of bytes so far


@contextmanager
def over_sockets(report: Report) -> Iterator[None]:
    """Count what this thread sends, and the threads that start meanwhile to send its parts."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    total = 0

    def count(size: int) -> None:
        nonlocal total
        if size >= _SMALLEST_PAYLOAD and threading.current_thread() not in others:
            total += size
            report(total)

    def send(original: Callable[..., int], *args: Any, **kwargs: Any) -> int:
        count(size := original(*args, **kwargs))
        return size

    def send_all(original: Callable[..., None], to: Any, data: Any, *args: Any, **kw: Any) -> None:
        if threading.current_thread() in others or not len(data):
            return original(to, data, *args, **kw)
        with memoryview(data) as view, view.cast("B") as octets:
            for start in range(0, len(octets), BLOCK):
                original(to, octets[start : start + BLOCK], *args, **kw)
                count(min(BLOCK, len(octets) - start))
        return None

    with ExitStack() as patches:
        patches.enter_context(Patch(socket.socket, "send", send))
        for kind in (socket.socket, ssl.SSLSocket):
            patches.enter_context(Patch(kind, "sendall", send_all))
        yield


@contextmanager
def into_folder(folder: str, report: Report) -> Iterator[None]:
    """For an artifact store that is a folder, perhaps on a slow network file system."""
    has_ended = threading.Event()

    def look() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(OSError), os.scandir(folder) as entries:
                report(sum(os.stat(entry.path).st_size for entry in entries))

    with suppress(RuntimeError):  # Python 3.12 starts no thread at exit
        threading.Thread(target=look, name="mlflow-paddle", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
