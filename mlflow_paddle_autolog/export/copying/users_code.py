"""Tells the user's own code from installed packages, and finds what it needs in another process."""

import dis
import functools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...upstream.language_suites import SUITES

_INSTALLED = {"site-packages", "dist-packages"}
NEVER_THE_USERS = {"mlflow", "mlflow_paddle_autolog", "paddle"}
_JIT_EXTENSION = "_paddle_cpp_extension_"
_IMPORT = dis.opmap["IMPORT_NAME"]


@functools.cache
def _is_among_packages(path: str) -> bool:
    is_standard = path.startswith(sysconfig.get_path("stdlib") + os.sep)
    return is_standard or not _INSTALLED.isdisjoint(Path(path).parts)


def is_users(module: ModuleType) -> bool:
    """Whether it is source that no requirement would install where a model is served."""
    known = vars(module)
    file = known.get("__file__")
    is_source = str(file or ".py").endswith(".py")
    package = module.__name__.partition(".")[0]
    if package in NEVER_THE_USERS or package in SUITES or not is_source:
        return False
    path = file or next(iter(known.get("__path__", ())), None)  # a folder without `__init__.py`
    return isinstance(path, str) and not _is_among_packages(path)


def is_installed(name: str) -> bool:
    """Whether another process gets the module of this name by importing it."""
    module = sys.modules.get(name)
    has_spec = getattr(module, "__spec__", None) is not None
    return module is not None and name != "__main__" and has_spec and not is_users(module)


def home_of(value: object) -> str:
    """The name of its module. Some compiled classes, such as the base of `PyLayer`, have none."""
    return str(getattr(value, "__module__", ""))


def sources(files: Iterable[str]) -> dict[str, list[str]]:
    """The lines of those that Python holds in memory alone, as it does a notebook's cells."""
    unsaved = (file for file in files if not os.path.isfile(file))
    return {file: lines for file in unsaved if (lines := linecache.getlines(file))}


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def imports_in(function: FunctionType) -> Iterator[str]:
    """The modules that a function imports when it runs."""
    package = (function.__globals__.get("__package__") or "").split(".")
    for code in codes_in(function.__code__):
        if _IMPORT in code.co_code[::2]:
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
                if step.opcode == _IMPORT:
                    above = package[: len(package) + 1 - level.argval] if level.argval else []
                    yield (module := ".".join(filter(None, [*above, step.argval])))
                    if names.argval is None:  # `import a.b` gives `a`
                        yield module.partition(".")[0]


def _looks_up_by_text(code: CodeType) -> bool:
    names = {"eval", "globals"}.intersection(code.co_names)
    steps = dis.get_instructions(code) if names else ()  # `layer.eval()` is another matter
    return any(step.opname == "LOAD_GLOBAL" and step.argval in names for step in steps)


def looks_up_by_text(function: FunctionType) -> bool:
    """Whether it calls `eval` or `globals`."""
    return any(map(_looks_up_by_text, codes_in(function.__code__)))


def globals_by_text(function: FunctionType) -> dict[str, Any]:
    """What a function that calls `eval` or `globals` may name. Its module's data is left out."""
    if not looks_up_by_text(function):
        return {}
    kinds = (ModuleType, FunctionType, type, int, float, str)
    known = function.__globals__.items()
    return {name: value for name, value in known if isinstance(value, kinds) and name[:1] != "_"}


def globals_of_decorators(function: FunctionType) -> dict[str, Any]:
    """What its decorators name. Paddle runs a function's source again, and them with it."""
    code, known = function.__code__, function.__globals__
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    if not "".join(lines[:1]).lstrip().startswith("@"):
        return {}
    above = "".join(takewhile(lambda line: not line.lstrip().startswith("def "), lines))
    return {name: known[name] for name in re.findall(r"\w+", above) if name in known}


def operator_libraries(function: FunctionType) -> list[str]:
    """The compiled file behind a function that `paddle.utils.cpp_extension` has written."""
    if "_run_custom_op" not in function.__code__.co_names:
        return []
    name = function.__globals__["__name__"].removeprefix(_JIT_EXTENSION).rpartition(".")[2]
    folder = Path(function.__code__.co_filename).parent
    names = (name + end + suffix for end in ("", "_pd_") for suffix in (".so", ".dylib", ".pyd"))
    return [str(folder / name) for name in names if (folder / name).is_file()]
