"""Makes the exporter resemble the training process for one job, and undoes that afterwards."""

import importlib
import io
import linecache
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddle

from ..serving.graphs import short_reason
from ..serving.pickles import unpickle
from ..upstream import paddle_tracing
from .copying.users_code import is_users
from .messages import SCRATCH, BadCopy, Change, NetworkCopy


@dataclass
class Circumstances:
    arguments: Any  # the job's
    _known_modules: set[str]

    def users_modules(self) -> list[str]:
        """Those that the copy's functions import."""
        added = sys.modules.keys() - self._known_modules
        return sorted(name for name in added if is_users(sys.modules[name]))

    def forget_users_modules(self) -> None:
        """The user may edit them before the next export."""
        for name in self.users_modules():
            del sys.modules[name]


def _differs(change: Change) -> bool:
    owner, name, value = change
    if type(own := vars(owner).get(name)) is type(value) and isinstance(value, (int, float, str)):
        return repr(own) != repr(value)  # NaN too
    return own is not value


def _apply(change: Change, undoing: ExitStack) -> None:
    owner, name, value = change
    if name in vars(owner):
        undoing.callback(setattr, owner, name, vars(owner)[name])
    else:
        undoing.callback(delattr, owner, name)
    setattr(owner, name, value)


@contextmanager
def opening() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = short_reason(error.__cause__ or error)
        raise BadCopy(f"its pickle does not open: {reason}") from None


@contextmanager
def as_in_training_process(copy: NetworkCopy) -> Iterator[Circumstances]:
    sys.path[:] = copy.path
    importlib.invalidate_caches()
    sys.setrecursionlimit(copy.recursion_limit)
    os.environ.clear()
    os.environ.update(copy.environment)
    paddle.set_default_dtype(copy.default_dtype)
    linecache.clearcache()
    for file, lines in copy.sources.items():
        linecache.cache[file] = (0, None, lines, file)
    circumstances = Circumstances(None, set(sys.modules))
    with ExitStack() as undoing:
        undoing.callback(circumstances.forget_users_modules)
        undoing.callback(os.chdir, tempfile.gettempdir())
        with suppress(OSError, TypeError):
            os.chdir(copy.folder)  # type: ignore[arg-type]
        undoing.enter_context(paddle_tracing.leaving_nothing(Path(copy.prefix.parent, SCRATCH)))
        with opening():
            for library in copy.operator_libraries:
                paddle.utils.cpp_extension.load_op_meta_info_and_register_op(library)
            for name in copy.changing_modules:
                importlib.import_module(name)
            changes, modules, circumstances.arguments = unpickle(io.BytesIO(copy.rest), {})
        sys.modules.update({name: modules[name] for name in modules.keys() - sys.modules.keys()})
        for change in filter(_differs, changes):
            _apply(change, undoing)
        yield circumstances
