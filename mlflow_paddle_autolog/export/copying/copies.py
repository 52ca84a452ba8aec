"""Writes the copy of a network: its pickle, and what else the exporter must know."""

import io
import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import paddle

from ...upstream import paddle_core
from ...workers.process import environment as worker_environment
from .. import process, start_up
from ..messages import NetworkCopy
from . import changes, users_code
from .pickling import NetworkPickler, References

# CPUs cannot run half precision, so it is widened, unless that would take too much memory.
MOST_HALVES_TO_WIDEN = 10**9
# More is a suite's checkout, which takes many seconds to pickle. The exporter imports it from disk.
MOST_BYTES_OF_IMPORTS = 2**20


class _Limited:
    """A file that refuses to grow past `limit` bytes."""

    def __init__(self, file: IO[bytes], limit: float) -> None:
        self._file, self._limit = file, limit

    def write(self, data: Any, /) -> int:
        if self._file.tell() + memoryview(data).nbytes > self._limit:
            raise OverflowError(f"its copy is larger than {self._limit / 2**20:g} MB")
        return self._file.write(data)


def can_widen(network: paddle.nn.Layer) -> bool:
    halves = filter(paddle_core.is_half, network.parameters())
    return 0 < sum(math.prod(parameter.shape) for parameter in halves) <= MOST_HALVES_TO_WIDEN


def _installed_classes(network: Any) -> set[type]:
    layers = [] if network is None else network.sublayers(include_self=True)
    classes = {base for kind in set(map(type, layers)) for base in kind.__mro__[:-1]}
    return {kind for kind in classes if users_code.is_installed(users_code.home_of(kind))}


def start_exporter(network: paddle.nn.Layer) -> None:
    """Let the exporter import, in the background, what it will need for this network."""
    classes = _installed_classes(network)
    modules = {kind.__module__ for kind in classes} | changes.modules_that_changed(classes)
    process.start(start_up.preload, sorted(modules), list(sys.path))


def _with_imported_modules(changed: object, arguments: object, references: References) -> bytes:
    """The modules that functions import go as they are in memory, where a script may set them."""
    with suppress(OverflowError):
        while True:  # they import others
            modules = {name: sys.modules[name] for name in references.users_modules}
            limited: Any = _Limited(small := io.BytesIO(), MOST_BYTES_OF_IMPORTS)
            NetworkPickler(limited, references).write((changed, modules, arguments))
            if references.users_modules == modules.keys():
                return small.getvalue()
    NetworkPickler(file := io.BytesIO(), references).write((changed, {}, arguments))
    return file.getvalue()


def write_pickle(
    source: Any,
    network: Any,
    prefix: Path,
    *,
    widen: bool,
    arguments: object = None,
    limit: float = math.inf,
) -> NetworkCopy:
    """Write `source`, which is `network` or a function, beside the file of its weights.

    Args:
        widen: Whether half-precision tensors become float32 when the pickle is opened.
        arguments: For the exporter. They may hold tensors and the user's classes.
        limit: The bytes past which the pickle raises `OverflowError`.
    """
    references = References()
    weights = None if network is None else paddle_core.tensors_of(network)
    with open(prefix.with_suffix(".pkl"), "wb") as file:
        limited: Any = _Limited(file, limit)
        NetworkPickler(limited, references, weights, widen=widen).write(source, network)
    packages, classes = set(references.packages), _installed_classes(network)
    changed = list(changes.possible_changes(classes, references.modules, references.names))
    rest = _with_imported_modules(changed, arguments, references)
    folder = None
    with suppress(OSError):  # it has been deleted
        folder = os.getcwd()
    return NetworkCopy(
        prefix=prefix.absolute(),
        packages=packages,
        rest=rest,
        changing_modules=sorted(changes.modules_that_changed(classes)),
        sources=users_code.sources(references.source_files),
        operator_libraries=sorted(references.operator_libraries),
        path=list(sys.path),
        folder=folder,
        environment=worker_environment(),
        default_dtype=paddle.get_default_dtype(),
        recursion_limit=sys.getrecursionlimit(),
    )
