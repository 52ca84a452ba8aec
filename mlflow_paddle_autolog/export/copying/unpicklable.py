"""What takes the place of the things that a network holds, and that cannot leave their process."""

import io
import multiprocessing
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import paddle

from ...upstream import paddle_core, stand_ins
from .users_code import home_of

Reduction = tuple[Any, ...]

LARGEST_FILE_TO_COPY = 2**24
# A copy of one of these would log a second time, or wait for a thread that it does not have.
_LOGGERS = (
    *("mlflow_paddle_autolog.training.", "mlflow_paddle_autolog.integrations."),
    *("mlflow.tracking.", "visualdl.", "wandb.", "tensorboardX."),
)
# A loader's data can be larger than the network.
_LEFT_BEHIND = (paddle.io.DataLoader, threading.Thread)


def absent(value: object) -> Reduction:
    name = value.__name__ if isinstance(value, (ModuleType, FunctionType)) else type(value).__name__
    return stand_ins.Absent, (name,)


def _file(file: Any) -> Reduction:
    """It is opened afresh, since reading the user's own would move its position."""
    path = Path(str(getattr(file, "name", "")))
    if file.closed or not file.readable() or not path.is_file():
        return absent(file)
    if file.writable():
        file.flush()
    if path.stat().st_size > LARGEST_FILE_TO_COPY:
        return absent(file)
    if isinstance(file, io.TextIOBase):
        return io.StringIO, (path.read_text(file.encoding, file.errors),)
    return io.BytesIO, (path.read_bytes(),)


def _keeping(target: Any) -> tuple[Any, Any]:
    """With a callback that keeps it alive, since its owner may not be in the pickle."""
    return target, [target].append


def _reference(reference: weakref.ref) -> Reduction:
    if (target := reference()) is None:
        return stand_ins.as_it_is, (type(None),)
    return weakref.ref, _keeping(target)


_BY_TYPE: dict[type, Callable[[Any], Reduction]] = {
    type(threading.Lock()): lambda _: (threading.Lock, ()),
    type(threading.RLock()): lambda _: (threading.RLock, ()),
    threading.local: lambda local: (threading.local, (), dict(vars(local))),
    queue.SimpleQueue: lambda _: (queue.SimpleQueue, ()),
    ThreadPoolExecutor: lambda _: (ThreadPoolExecutor, ()),
    Synchronized: lambda shared: (multiprocessing.Value, (type(shared.get_obj()), shared.value)),
    weakref.ref: _reference,
    **dict.fromkeys(
        weakref.ProxyTypes, lambda proxy: (weakref.proxy, _keeping(proxy.__repr__.__self__))
    ),
    **dict.fromkeys([io.TextIOWrapper, io.BufferedReader, io.BufferedRandom, io.FileIO], _file),
}


def _is_logger(value: Any) -> bool:
    if type(value) is ModuleType:
        return value.__name__ == "mlflow" or f"{value.__name__}.".startswith(_LOGGERS)
    home = home_of(value if type(value) is FunctionType else type(value))
    return f"{home}.".startswith(_LOGGERS)


def replacement(value: Any) -> Reduction | None:
    """How to pickle something else for `value`. None if it should be pickled itself."""
    kind = type(value)
    if replace := _BY_TYPE.get(kind):
        return replace(value)
    if kind.__name__.endswith("Place") and home_of(kind).startswith("paddle."):
        return paddle.CPUPlace, ()
    if home_of(kind) == "multiprocessing.managers":  # a proxy's copy would change the original
        return absent(value)
    if issubclass(kind, paddle.optimizer.Optimizer):
        state = paddle_core.state_without_moments(value)
        return object.__new__, (kind,), state, None, None, stand_ins.set_attributes
    return absent(value) if issubclass(kind, _LEFT_BEHIND) or _is_logger(value) else None
