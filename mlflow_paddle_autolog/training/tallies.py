"""Finds what a data set's own code changes as it is read, which is state and not data."""

import dis
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType, MethodType

_READERS = ("__getitem__", "__iter__", "__next__", "__len__", "__call__")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
_LOADS = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF")
_GROWERS = ("append", "appendleft", "add", "extend", "insert", "update", "setdefault")


@dataclass(frozen=True)
class Tallies:
    assigned: frozenset[str] = frozenset()  # as in `self.calls += 1`
    grown: frozenset[str] = frozenset()  # as in `self.seen.append(i)` and `self.hits[i] += 1`

    def __or__(self, other: "Tallies") -> "Tallies":
        if not (other.assigned or other.grown):
            return self
        return Tallies(self.assigned | other.assigned, self.grown | other.grown)

    def is_counter(self, name: str, value: object) -> bool:
        """An array that is assigned anew, say after a shuffle, is still the data."""
        return name in self.assigned and (value is None or isinstance(value, (numbers.Number, str)))

    @staticmethod
    def kept_by(value: object) -> "Tallies":
        """Those of a function, or of the methods through which an object is read."""
        function = value.__func__ if isinstance(value, MethodType) else value
        if isinstance(function, FunctionType):
            return _of_code(function.__code__)
        return _of_class(type(value))  # type: ignore[arg-type]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


@lru_cache(maxsize=256)
def _of_class(kind: type) -> Tallies:
    found, names, seen = Tallies(), list(_READERS), set(_READERS)
    while names:
        name = names.pop()
        for method in (vars(base).get(name) for base in kind.__mro__):
            if isinstance(method, FunctionType):
                found |= _of_code(method.__code__)
                called = {n for code in _with_nested(method.__code__) for n in code.co_names}
                names += called - seen - {"__init__"}
                seen |= called
    return found


@lru_cache(maxsize=256)
def _of_code(function: CodeType) -> Tallies:
    assigned, grown = set(), set()
    for code in _with_nested(function):
        steps = list(dis.get_instructions(code))
        assigned |= {step.argval for step in steps if step.opname in _STORES}
        for load, second, third in zip(steps, steps[1:], steps[2:], strict=False):
            is_call = second.opname in ("LOAD_METHOD", "LOAD_ATTR") and second.argval in _GROWERS
            # An augmented assignment to an item begins by copying the container and the index.
            is_update = third.opname == "DUP_TOP_TWO" or (third.opname, third.arg) == ("COPY", 2)
            if load.opname in _LOADS and (is_call or is_update):
                grown.add(load.argval)
    return Tallies(frozenset(assigned), frozenset(grown))
