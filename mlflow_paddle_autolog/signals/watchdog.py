"""Notices a signal that should end the process when the main thread cannot.

A Python handler runs only once the main thread is back in Python. A training that is stuck in
Paddle, waiting for a batch say, would then outlive a signal that ends it without us.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from . import handlers

SECONDS_FOR_MAIN_THREAD = 3.0


class Watchdog:
    """Acts for a sealed handler that should have run and has not. Make it on the main thread."""

    def __init__(self) -> None:
        self.acts: dict[int, Callable[[], None]] = {}  # by signal
        self._pid = os.getpid()
        self._stopped = threading.Event()
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self._writer.setblocking(False)
        # A process has one such descriptor, and an event loop that holds it keeps it.
        if (taken := signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(taken)
        threading.Thread(target=self._watch, name="mlflow-paddle-watchdog", daemon=True).start()

    def _watch(self) -> None:
        with self._reader:
            while numbers := self._reader.recv(64):
                for number in self.acts.keys() & numbers:
                    is_late = not self._stopped.wait(SECONDS_FOR_MAIN_THREAD)
                    # If the user has set a handler since, even for a while, it may be theirs.
                    if is_late and handlers.is_sealed(number):
                        self.acts[number]()

    def stop(self) -> None:
        if (taken := signal.set_wakeup_fd(-1)) != self._writer.fileno():
            signal.set_wakeup_fd(taken)
        if os.getpid() == self._pid:
            self._stopped.set()
            with suppress(OSError):
                self._writer.shutdown(socket.SHUT_WR)  # forked workers may hold it open
        self._writer.close()
