"""Finds what may have been put into installed code since it was imported, as a shim or a fix.

The exporter imports that code afresh, and would otherwise trace and check another network.
"""

import functools
import operator
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import paddle

from ..messages import Change
from .unpicklable import replacement
from .users_code import NEVER_THE_USERS, is_installed

_PLAIN = (bool, int, float, str)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _namespaces(classes: Collection[type]) -> set[Any]:
    """Those that a layer may use, whatever the user's own code names."""
    owners = {paddle, paddle.nn, paddle.nn.functional, paddle.Tensor, paddle.static.Variable}
    owners |= {getattr(getattr(paddle, "pir", None), "Value", paddle), *classes}
    return owners | {sys.modules[kind.__module__] for kind in classes}


def _reached(modules: Collection[ModuleType], names: Collection[str]) -> set[ModuleType]:
    """The installed modules that code can get to from these, by the names that it has."""
    found, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found and is_installed(module.__name__) and not replacement(module):
            found.add(module)
            known: Iterator[Any] = map(vars(module).get, names)
            waiting += [value for value in known if issubclass(type(value), ModuleType)]
    return found


def _home(value: Any) -> str | None:
    """The module whose code a function or a class is."""
    kind = type(value)
    if kind is FunctionType:  # `functools.wraps` gives it the `__module__` of what it wraps
        return value.__globals__.get("__name__")
    if kind is property:
        return _home(value.fget)
    if kind in (staticmethod, classmethod):
        return _home(value.__func__)
    return value.__module__ if kind is BuiltinFunctionType or issubclass(kind, type) else None


def _is_found_by_name(value: Any) -> bool:
    with suppress(AttributeError, KeyError):
        return operator.attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
    return False


def _is_in_its_place(owner: Any, name: str, value: Any, home: str) -> bool:
    owners_home = owner.__module__ if isinstance(owner, type) else owner.__name__
    own_names = (name, f"{owner.__name__}.{name}")
    is_named_so = getattr(value, "__qualname__", name) in own_names
    return is_named_so and _package(home) == _package(owners_home)


def _unnamed(function: FunctionType) -> FunctionType:
    """A copy that pickle cannot find by its name, under which another process has the original."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, "<changed>"
    # By these Paddle decides whether to convert it.
    copy.__module__, copy.__dict__ = function.__module__, dict(vars(function))
    return copy


def possible_changes(
    classes: Collection[type], modules: Collection[ModuleType], names: Collection[str]
) -> Iterator[Change]:
    """The exporter applies those in which it differs.

    Args:
        classes: The installed classes of a network's layers.
        modules: The installed modules that the user's code refers to.
        names: Those that occur in that code.
    """
    is_users = functools.cache(lambda home: home in sys.modules and not is_installed(home))
    whole = _namespaces(classes)
    for owner in whole | _reached(modules, names):
        known = dict(vars(owner))
        for name in known.keys() if owner in whole else known.keys() & names:
            value = known[name]
            if type(value) is functools.partial or (type(value) in _PLAIN and name[:1] != "_"):
                yield owner, name, value
            elif (home := _home(value)) is None:
                continue
            elif is_users(home):
                yield owner, name, _unnamed(value) if type(value) is FunctionType else value
            else:
                is_suspect = name in names or not _is_in_its_place(owner, name, value, home)
                if is_suspect and _is_found_by_name(value):
                    yield owner, name, value


def modules_that_changed(classes: Collection[type]) -> set[str]:
    """The installed modules that have changed a class, and will again when they are imported."""
    owners = (owner for owner in _namespaces(classes) if isinstance(owner, type))
    values = (value for owner in owners for value in list(vars(owner).values()))
    homes = {_home(value) for value in values if type(value) is FunctionType}
    others = {home for home in homes if home and _package(home) not in NEVER_THE_USERS}
    return set(filter(is_installed, others))
