"""What predicting needs of a network: the names that the code which it may run can read."""

import dataclasses
import functools
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any, cast

import paddle

from . import users_code
from .reads import Reads, Use, reads_of

# What is called from outside: by a user who predicts, and by the model on the network's outputs.
_ENTRIES = {"forward", "generate", "_asdict", "_fields"}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_COMPARISONS = {"__eq__", "__ne__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"}
_OF_CONTAINERS = {"__getitem__", "__iter__", "__len__", "__contains__"}
# Python calls the other special methods without a name in the code.
_NOT_FOR_PREDICTING = {
    *("__init__", "__post_init__", "__init_subclass__", "__getstate__", "__del__"),
    *(
        "__reduce__",
        "__reduce_ex__",
        "__repr__",
        "__str__",
        "extra_repr",
        *_COMPARISONS,
        *_OF_CONTAINERS,
    ),
}


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def is_installed(kind: Any) -> bool:
    return users_code.is_installed(kind.__module__)


def _special_methods(use: Use) -> set[str]:
    """A data set's `__getitem__` reads its rows, and a dataclass's `__eq__` all its fields."""
    names = _OF_CONTAINERS if use > Use.ATTRIBUTE else set()
    return names | _COMPARISONS if use is Use.WHOLE else names


def _functions_in(member: Any) -> Iterator[FunctionType]:
    """Those behind a member of a class, with the ones that its decorators wrap."""
    if type(member) is FunctionType:
        yield member
        yield from _functions_in(vars(member).get("__wrapped__"))
    elif type(member) is property:
        yield from (*_functions_in(member.fget), *_functions_in(member.fset))
    elif type(member) in (staticmethod, classmethod):
        yield from _functions_in(member.__func__)
    elif type(member) is functools.cached_property:
        yield from _functions_in(member.func)


@functools.lru_cache(maxsize=1024)
def _own_names(kind: type) -> tuple[set[str], set[str]]:
    """The attributes that an installed class assigns to its objects, and those that it reads."""
    functions = (each for member in list(vars(kind).values()) for each in _functions_in(member))
    # Not those that are generated for a dataclass, which go through all its fields.
    found = [reads_of(f.__code__) for f in functions if f.__code__.co_filename != "<string>"]
    return set().union(*(r.assigned for r in found)), set().union(*(r.own for r in found))


class Needs:
    """It only grows. A name is matched without regard to its object, unless that is `self`."""

    def __init__(self) -> None:
        self.uses: dict[str, Use] = {}
        self.names = set(_ENTRIES)
        self.texts: set[str] = set()  # the literals of that code
        self.mentioned: dict[str, Use] = {}  # by the methods that predicting does not call
        self.table_keys: set[str] = set()
        self.computes_names = self.catches = False
        self._globals: set[tuple[int, str]] = set()
        self._evaluated: set[int] = set()  # the globals in which code looks names up by text
        self._own: dict[str, set[str]] = defaultdict(set)  # by the name of a class
        self._stems: set[str] = set()  # of names that are computed
        self._words: set[str] = set()  # in texts that may be evaluated
        self._classes: set[type] = set()
        self._called: set[type] = set()
        self._suites: set[str] = set()  # the packages whose layers read what they were given
        self._read: set[FunctionType] = set()

    def size(self) -> int:
        """It changes with whatever is added."""
        sets: list[set[Any]] = [self._read, self._classes, self._called, self._words]
        return sum(map(len, [*sets, *self._own.values()])) + sum(self.mentioned.values())

    def add_function(self, function: FunctionType) -> None:
        """Predicting may call it."""
        if function in self._read:
            return
        self._read.add(function)
        reads, known = reads_of(function.__code__), function.__globals__
        for name, use in reads.uses.items():
            self.uses[name] = max(use, self.uses.get(name, use))
        owner = function.__qualname__.rpartition(".")[0].rpartition(".")[2]
        (self._own[owner] if owner.isidentifier() else self.names).update(reads.own)
        self._own[owner] |= _special_methods(min(reads.use_of_self, Use.PASSED))
        self._globals.update((id(known), name) for name in reads.globals)
        self.names |= reads.others | reads.texts
        self.names.update(
            name for holder, name in reads.of_globals if not self._is_library(known.get(holder))
        )
        self.texts |= reads.texts
        self.table_keys |= reads.table_keys
        if reads.computes_names:
            self._add_computed_names(reads)
        if users_code.looks_up_by_text(function):
            self._evaluated.add(id(known))
        self.catches |= reads.catches and not users_code.is_installed(known.get("__name__", ""))
        for called in (each for name in reads.globals for each in _functions_in(known.get(name))):
            if _package(called.__module__) in self._suites:
                self.add_function(called)

    def add_spare(self, function: FunctionType) -> None:
        """Predicting does not call it."""
        reads = reads_of(function.__code__)
        for name, use in (dict.fromkeys(reads.texts, Use.PART) | reads.uses).items():
            self.mentioned[name] = max(use, self.mentioned.get(name, use))

    def _is_library(self, value: object) -> bool:
        return isinstance(value, ModuleType) and users_code.is_installed(value.__name__)

    def _add_computed_names(self, reads: Reads) -> None:
        self.computes_names = True
        for text in reads.texts:
            if stem := re.fullmatch(r"(\w{2,}_)(\{\w*\}|%[sd])?", text):  # as in f"scale_{n}"
                self._stems.add(stem[1])
            if reads.globals & {"eval", "exec"} or re.fullmatch(r"[\w.]+", text):
                self.add_text(text)

    def add_text(self, value: object) -> None:
        """Predicting reads it, and may look up what it names."""
        if type(value) is str:
            self._words.update(re.findall(r"\w+", value[:1000]))
        elif type(value) in (list, tuple, dict):
            items: Any = value.values() if isinstance(value, dict) else value
            for item in items if len(items) <= 1000 else ():
                self.add_text(item if type(item) is str else None)

    def add_class(self, kind: type, use: Use = Use.ATTRIBUTE, *, is_called: bool = False) -> None:
        """`use` is that of one of its objects."""
        self._own[kind.__name__] |= _special_methods(Use.WHOLE if is_called else use)
        if is_called:
            self._called.update(kind.__mro__)
        if kind not in self._classes:
            self._classes.add(kind)
            if issubclass(kind, paddle.nn.Layer):
                packages = {_package(b.__module__) for b in kind.__mro__ if is_installed(b)}
                self._suites |= packages - {"paddle", *sys.stdlib_module_names}

    def follow(self, modules: Collection[str]) -> None:
        """Add the code that no pickle holds: the suites', and what functions import as they run."""
        size = -1
        while size != (size := self.size()):
            for known in (vars(sys.modules[module]) for module in modules):
                for name, value in list(known.items()):
                    if self.has_name(name) or self.has_global(known, name):
                        for function in _functions_in(value):
                            self.add_function(function)
            for kind in list(self._classes):
                bases = [base for base in kind.__mro__ if self.is_of_suite(base)]
                own = self.of_members(kind) if bases else set()
                for name, member in (item for base in bases for item in list(vars(base).items())):
                    if name in own or self.has_name(name):
                        for function in _functions_in(member):
                            self.add_function(function)

    def calls_methods_of(self, kind: type) -> bool:
        """Other than those of a dictionary. They may look up any entry."""
        members = (item for base in kind.__mro__ for item in list(vars(base).items()))
        return any(
            (name in self.uses or name == "__call__") and any(_functions_in(member))
            for name, member in members
            if not hasattr({}, name) and name != "__getattr__"
        )

    def is_of_suite(self, kind: type) -> bool:
        return _package(kind.__module__) in self._suites

    def has_name(self, name: str) -> bool:
        return name in self.names or (self.computes_names and self._is_computed(name))

    def _is_computed(self, name: str) -> bool:
        return name in self._words or name.startswith(tuple(self._stems))

    def has_global(self, known: dict[str, Any], name: str) -> bool:
        is_evaluated = id(known) in self._evaluated and self._is_computed(name)
        return is_evaluated or (id(known), name) in self._globals

    def declared_by(self, kind: type) -> set[str]:
        """What installed classes keep in an object for themselves."""
        names: set[str] = set()
        for base in filter(is_installed, kind.__mro__):
            assigned, read = _own_names(base)
            names |= assigned if self.is_of_suite(base) else assigned | read
        return names - _NOT_FOR_PREDICTING

    def of_objects(self, kind: type) -> set[str]:
        """What the methods of this class read from `self`."""
        return set().union(*(self._own.get(base.__name__, ()) for base in kind.__mro__))

    def of_members(self, kind: type) -> set[str]:
        """What is called on the objects of this class or of a subclass."""
        names = {name for base in kind.__mro__ for name in vars(base) if name.endswith("__")}
        names -= _NOT_FOR_PREDICTING | ({"__new__"} if issubclass(kind, tuple) else set())
        if dataclasses.is_dataclass(kind) and cast(Any, kind).__dataclass_params__.frozen:
            names -= {"__setattr__", "__delattr__"}  # they name each field, only to refuse
        for each in {kind} | {each for each in self._classes if kind in each.__mro__}:
            names |= self.of_objects(each) | self.declared_by(each)
        return names | _CONSTRUCTORS if kind in self._called else names
