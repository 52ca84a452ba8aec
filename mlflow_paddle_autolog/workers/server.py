"""A worker's main loop, and its messages. The training process imports it too."""

import gc
import io
import os
import pickle
import pkgutil
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from ..signals.limits import end_before_parent


def send(pipe: io.RawIOBase, message: bytes) -> None:
    """The pipes have no buffers, whose locks a fork could leave held."""
    for part in (len(message).to_bytes(8, "big"), message):
        rest = memoryview(part)
        while rest:
            rest = rest[pipe.write(rest) :]


def _read(pipe: io.RawIOBase, size: int) -> bytearray:
    rest = memoryview(data := bytearray(size))
    while rest:
        if not (count := pipe.readinto(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def receive(pipe: io.RawIOBase) -> bytearray:
    return _read(pipe, int.from_bytes(_read(pipe, 8), "big"))


def prepare(warm_up: Callable[[], object]) -> None:
    gc.disable()
    try:
        warm_up()
    finally:
        gc.freeze()  # so that collecting after each job takes no time
        gc.enable()


def call_by_name(name: str, *arguments: object) -> object:
    """For a function whose module the training process must not import: `module:function`."""
    return pkgutil.resolve_name(name)(*arguments)


def _do(message: bytearray) -> object:
    function, arguments = pickle.loads(message)
    return function(*arguments)


def reply_of(work: Callable[[], object]) -> bytes:
    """A pickle of what it returns and of what it raises."""
    try:
        return pickle.dumps((work(), None))
    except BaseException as error:  # a `forward` may call `sys.exit`
        with suppress(Exception):
            if isinstance(error, Exception) and pickle.loads(reply := pickle.dumps((None, error))):
                return reply
        return pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))


def _read_requests(pipe: io.RawIOBase, requests: SimpleQueue[bytearray]) -> None:
    try:
        while True:
            requests.put(receive(pipe))
    finally:
        os._exit(0)  # the parent is gone, or has no more use for us


def serve() -> None:
    end_before_parent()
    incoming, outgoing = io.FileIO(os.dup(0)), io.FileIO(os.dup(1), "w")
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1):  # the user's `forward` may print
        os.dup2(nothing, standard)
    warnings.simplefilter("ignore")
    requests: SimpleQueue[bytearray] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(incoming, requests), daemon=True).start()
    while True:
        os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))  # only its last words are of use
        send(outgoing, reply_of(partial(_do, requests.get())))
        gc.collect()
