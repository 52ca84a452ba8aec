"""What predicting needs of a network: the names that the code which it may run can read."""

import dataclasses
import enum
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
    *("__reduce__", "__reduce_ex__", "__replace__", "__repr__", "__str__", "extra_repr"),
    *_COMPARISONS,
    *_OF_CONTAINERS,
}


def package_of(value: object) -> str:
    return users_code.home_of(value).partition(".")[0]


def is_installed(kind: Any) -> bool:
    return users_code.is_installed(users_code.home_of(kind))


def _is_library(value: object) -> bool:
    return isinstance(value, ModuleType) and users_code.is_installed(value.__name__)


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


def is_generated(function: FunctionType) -> bool:
    """As the methods of a dataclass are, which go through all its fields."""
    return function.__code__.co_filename == "<string>" and function.__name__.endswith("__")


@functools.lru_cache(maxsize=1024)
def _own_names(kind: type) -> tuple[set[str], set[str]]:
    """The attributes that an installed class assigns to its objects, and those that it reads."""
    functions = (each for member in list(vars(kind).values()) for each in _functions_in(member))
    found = [reads_of(f.__code__) for f in functions if not is_generated(f)]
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
        self._own.update(Layer={"eval", "train"}, PyLayer={"backward"})  # Paddle calls these
        self._spelled: set[str] = set()  # the names in code that somebody wrote
        self._stems: set[str] = set()  # the beginnings and ends of names that are computed
        self._words: set[str] = set()  # in texts that may be evaluated
        self._classes: set[type] = set()
        self._called: set[type] = set()
        self._suites: set[str] = set()  # the packages whose layers read what they were given
        self._read: set[FunctionType] = set()

    def size(self) -> int:
        """It changes with whatever is added."""
        sets: list[set[Any]] = [self._read, self._classes, self._called, self._words, self._spelled]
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
            name for holder, name in reads.of_globals if not _is_library(known.get(holder))
        )
        self.texts |= reads.texts
        if not is_generated(function):
            self._spelled.update(reads.uses, reads.texts, function.__kwdefaults__ or ())
        self.table_keys |= reads.table_keys
        if reads.computes_names:
            self._add_computed_names(reads)
        if users_code.looks_up_by_text(function):
            self._evaluated.add(id(known))
        self.catches |= reads.catches and not users_code.is_installed(known.get("__name__", ""))
        for called in (each for name in reads.globals for each in _functions_in(known.get(name))):
            if package_of(called) in self._suites:
                self.add_function(called)

    def add_spare(self, function: FunctionType) -> None:
        """Predicting does not call it."""
        reads = reads_of(function.__code__)
        for name, use in (dict.fromkeys(reads.texts, Use.PART) | reads.uses).items():
            self.mentioned[name] = max(use, self.mentioned.get(name, use))

    def _add_computed_names(self, reads: Reads) -> None:
        self.computes_names = True
        for text in reads.texts:
            stems = re.split(r"\{[\w:]*\}|%\d*[sd]", text)  # as in f"mask{n}" and "%s_bias"
            is_piece = text in reads.pieces or len(stems) > 1 or text.endswith("_")
            if is_piece and re.fullmatch(r"\w+", "".join(stems)):
                self._stems.update(filter(None, stems))
            if reads.globals & {"eval", "exec"} or re.fullmatch(r"[\w.]+", text):
                self.add_text(text)

    def add_text(self, value: object) -> None:
        """Predicting reads it, and may look up what it names."""
        if type(value) is str:
            self._words.update(re.findall(r"\w+", value[:1000]))
            if re.fullmatch(r"[\w.-]{1,200}", value):  # as in KEY = "server.password"
                self._spelled.update(value.split("."))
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
            if issubclass(kind, enum.Enum):
                self._spelled.update(kind.__members__)
            if issubclass(kind, paddle.nn.Layer):
                packages = {package_of(b) for b in kind.__mro__ if is_installed(b)}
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
        return package_of(kind) in self._suites

    def has_name(self, name: str) -> bool:
        return name in self.names or (self.computes_names and self._is_computed(name))

    def _is_computed(self, name: str) -> bool:
        return name in self._words or self._has_stem(name)

    def _has_stem(self, name: str) -> bool:
        stems = tuple(stem for stem in self._stems if len(stem) > 1)
        is_numbered = name.rstrip("0123456789") in self._stems
        return is_numbered or name.startswith(stems) or name.endswith(stems)

    def spells_out(self, name: str) -> bool:
        """Whether code asks for it by name, and does not merely take it along with others."""
        is_spelled = name in self._spelled or self._has_stem(name)
        return is_spelled or any(name in self.declared_by(kind) for kind in self._classes)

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
        if not issubclass(kind, paddle.nn.Layer):  # a base calls these, as a transform's does
            inherited = (name for base in filter(is_installed, kind.__mro__) for name in vars(base))
            names.update(name for name in inherited if re.match("_[^_]", name))
        for each in {kind} | {each for each in self._classes if kind in each.__mro__}:
            names |= self.of_objects(each) | self.declared_by(each)
        return names | _CONSTRUCTORS if kind in self._called else names
