"""Reads a data set's code without running it: the globals that it names, and what it tallies.

A tally is a count, or a record of indices, that the data set keeps while it is read. It is state
and not data. Where the code leaves a doubt, a value is taken for data.
"""

import dis
import numbers
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from types import CodeType, FunctionType, MethodType

import numpy as np

READERS = ("__getitem__", "__iter__", "__len__")

_LIBRARY_CODE = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python")
_GROWERS = ("append", "appendleft", "add", "extend", "update", "setdefault")
_SHARED = ("LOAD_GLOBAL", "LOAD_DEREF")
_MEMBERS = ("LOAD_ATTR", "LOAD_METHOD")
# An augmented assignment ends by turning its operands round for the store.
_TURNS = ("ROT_TWO", "ROT_THREE", "SWAP")

Changes = frozenset[tuple[str, bool]]  # a name, and whether its value is changed in place


def is_library_code(code: CodeType) -> bool:
    return bool(_LIBRARY_CODE.search(code.co_filename))


def _bodies(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """The instructions of a function, and of each function inside it."""
    yield list(dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bodies(constant)


def global_names(code: CodeType) -> list[str]:
    return [step.argval for body in _bodies(code) for step in body if step.opname == "LOAD_GLOBAL"]


def is_tally(name: str, value: object, changes: Changes) -> bool:
    """Rows that are assigned anew, say after a shuffle, are still the data."""
    if (name, True) in changes:
        return _holds_counts(value)
    return (name, False) in changes and isinstance(value, numbers.Number)


def _holds_counts(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "iuf"
    if isinstance(value, dict):
        return all(map(_holds_counts, islice(value.copy().values(), 100)))
    if isinstance(value, (list, set, deque)):
        # From a copy, since a loader's thread may be adding to it.
        return all(isinstance(item, numbers.Number) for item in islice(value.copy(), 100))
    return isinstance(value, numbers.Number)


def changes_by(value: object) -> Changes:
    """What a function changes, or an object does while it is read: attributes and shared names."""
    function = value.__func__ if isinstance(value, MethodType) else value
    if isinstance(function, FunctionType):
        return _changed_by_code(function.__code__, None)
    return _changed_by_class(type(value))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _changed_by_class(kind: type) -> Changes:
    changed: set[tuple[str, bool]] = set()
    seen = set(names := [*READERS, "__next__", "__call__"])
    while names:
        name = names.pop()
        for method in (vars(base).get(name) for base in kind.__mro__):
            if isinstance(method, FunctionType):
                code = method.__code__
                instance = code.co_varnames[0] if code.co_argcount else None  # usually `self`
                changed |= _changed_by_code(code, instance)
                members = _members_of(instance, code)
                names += members - seen
                seen |= members
    return frozenset(changed)


def _loads(step: dis.Instruction, variable: str | None) -> bool:
    return step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and step.argval == variable


def _members_of(instance: str | None, code: CodeType) -> set[str]:
    pairs = (pair for body in _bodies(code) for pair in pairwise(body))
    return {then.argval for it, then in pairs if _loads(it, instance) and then.opname in _MEMBERS}


def _operand(before: Sequence[dis.Instruction], depth: int) -> int | None:
    """Where the expression begins whose value these instructions leave this deep in the stack."""
    for index in reversed(range(len(before))):
        depth -= dis.stack_effect(before[index].opcode, before[index].arg, jump=False)
        if depth <= 0:
            return index
    return None


@lru_cache(maxsize=256)
def _changed_by_code(code: CodeType, instance: str | None) -> Changes:
    changed = set()
    for body in () if is_library_code(code) else _bodies(code):
        for index, step in enumerate(body):
            is_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            if is_outer or step.opname == "STORE_GLOBAL":
                changed.add((step.argval, False))
            grows = step.opname in _MEMBERS and step.argval in _GROWERS
            depth = {"STORE_ATTR": 1, "STORE_SUBSCR": 2}.get(step.opname, int(grows))
            if depth:
                is_augmented = not grows and body[index - 1].opname in _TURNS
                start = _operand(body[:index], depth + is_augmented)
                # What is reached through a local variable may be the sample that is being made.
                if start is not None and (
                    _loads(body[start], instance) or body[start].opname in _SHARED
                ):
                    in_place = is_augmented or step.opname != "STORE_ATTR"
                    changed.add((_target(body[start], body[start + 1], step), in_place))
    return frozenset(changed)


def _target(root: dis.Instruction, then: dis.Instruction, change: dis.Instruction) -> str:
    """The name of what is changed: `b` in `a.b = 1`, in `a.b[0] = 1` and in `b[0] = 1`."""
    if change.opname == "STORE_ATTR":
        return change.argval
    return then.argval if then.opname == "LOAD_ATTR" and then is not change else root.argval
