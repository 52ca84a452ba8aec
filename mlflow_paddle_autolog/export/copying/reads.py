"""Finds in a function's bytecode what it may read, on any of its branches."""

import dis
import enum
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType

from .users_code import codes_in

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_LOCALS = ("LOAD_FAST", "LOAD_DEREF")
_CALLS = ("CALL", "PRECALL")
_TESTS = ("POP_JUMP", "CONTAINS_OP", "TO_BOOL", "UNARY_NOT")
_JOINS = ("BUILD_STRING", "BINARY_OP", "BINARY_ADD", "BINARY_MODULO")
_SKIPPED = ("EXTENDED_ARG", "NOP", "KW_NAMES", "NOT_TAKEN")
_LOOKUPS = {"getattr", "vars", "eval", "exec", "globals", "attrgetter", "asdict", "__dict__"}


class Use(enum.IntEnum):
    """What code does with a value. Each may need more of it than the one before."""

    ATTRIBUTE = 1  # takes an attribute, or asks whether it is None
    PART = 2  # takes an entry that it names, or tests it
    PASSED = 3  # calls it, or hands it to other code
    WHOLE = 4  # anything else, such as a loop over it or a key that is computed


@dataclass
class Reads:
    uses: dict[str, Use] = field(default_factory=dict)  # for the names of all the sets below
    globals: set[str] = field(default_factory=set)
    own: set[str] = field(default_factory=set)  # attributes of `self`
    assigned: set[str] = field(default_factory=set)  # likewise
    of_globals: set[tuple[str, str]] = field(default_factory=set)  # as in `np.sort`
    others: set[str] = field(default_factory=set)  # attributes of anything else
    texts: set[str] = field(default_factory=set)  # its literals, among which are keys
    pieces: set[str] = field(default_factory=set)  # the literals from which it builds texts
    table_keys: set[str] = field(default_factory=set)  # of a variable that is used whole as well
    use_of_self: Use = Use.ATTRIBUTE
    computes_names: bool = False
    catches: bool = False


@dataclass
class _Step:
    operation: str
    value: object
    effect: int  # on the height of the stack

    def is_a(self, *beginnings: str) -> bool:
        return self.operation.startswith(beginnings)

    @property
    def is_text(self) -> bool:
        return self.operation == "LOAD_CONST" and isinstance(self.value, str)

    @property
    def is_subscript(self) -> bool:
        return self.operation == "BINARY_SUBSCR"


def _steps(code: CodeType) -> list[_Step]:
    """Its instructions, in a form that is the same for each version of Python."""
    steps, cells = [], {*code.co_cellvars, *code.co_freevars}
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_FAST" and each.argval in cells:  # the cell, since Python 3.13
            steps.append(_Step("LOAD_CLOSURE", each.argval, 1))
        elif each.opname.count("_FAST") == 2:  # two in one
            for part, name in zip(each.opname.split("_FAST"), each.argval, strict=False):
                is_load = part.endswith("LOAD")
                steps.append(_Step("LOAD_FAST" if is_load else "STORE_FAST", name, 2 * is_load - 1))
        elif each.opname not in _SKIPPED:
            name = "BINARY_SUBSCR" if each.argrepr == "[]" else each.opname
            steps.append(_Step(name, each.argval, dis.stack_effect(each.opcode, each.arg)))
    return steps + [_Step("END", None, 0)] * 3


def _taker(steps: list[_Step], at: int) -> int:
    """The place of the step that takes the result of this one from the stack."""
    above = 0
    for place in range(at + 1, len(steps) - 3):
        above += steps[place].effect
        if above <= 0:
            return place
    return len(steps) - 3


def _key_after(steps: list[_Step], at: int) -> tuple[str, int] | None:
    """The key in `value["key"]` or `value.get("key")`, and the place of the step that reads it."""
    first, second, third = steps[at + 1 : at + 4]
    if first.is_text and second.is_subscript:
        return str(first.value), at + 2
    is_get = first.is_a(*_ATTRIBUTES) and first.value == "get"
    if is_get and second.is_text and third.is_a("LOAD_", "BUILD_", *_CALLS):
        place = _taker(steps, at + 2)
        if steps[place].is_a(*_CALLS, *_TESTS):
            return str(second.value), place + (steps[place].operation == "PRECALL")
    return None


def _use(steps: list[_Step], at: int, of_locals: dict[str, Use], tests_types: bool) -> Use:
    following = steps[at + 1]
    if steps[at - 1].value == "super":
        return Use.ATTRIBUTE
    if _key_after(steps, at) or (following.is_text and steps[at + 2].is_a("STORE_SUBSCR")):
        return Use.PART
    if following.is_a("STORE_ATTR"):
        return Use.ATTRIBUTE
    if following.is_a("COPY", "JUMP_IF"):  # as in `value or {}`
        return Use.PASSED
    if following.is_a(*_ATTRIBUTES):
        is_of_dictionaries = hasattr(dict, str(following.value)) or following.value == "__dict__"
        return Use.WHOLE if is_of_dictionaries else Use.ATTRIBUTE
    taker = steps[_taker(steps, at)]
    is_last_argument = taker is following and taker.is_a("BUILD_TUPLE", *_CALLS) and taker.value
    if (
        taker.is_a("IS_OP")
        or taker.operation.endswith("NONE")
        or (tests_types and is_last_argument)
    ):
        return Use.ATTRIBUTE
    if taker.is_a(*_TESTS):
        return Use.PART
    if taker.is_a("STORE_FAST") or (taker.is_a("STORE_DEREF") and taker.value in of_locals):
        return max(of_locals.get(str(taker.value), Use.PASSED), Use.PASSED)
    is_passed = taker.is_a("RETURN_VALUE", *_CALLS) and taker.operation != "CALL_FUNCTION_EX"
    return Use.PASSED if is_passed else Use.WHOLE


def _texts_in(constant: object) -> set[str]:
    if isinstance(constant, (tuple, frozenset)):
        return {text for each in constant for text in _texts_in(each)}
    if isinstance(constant, bytes):
        return {constant.decode("latin1")}
    return {constant} if isinstance(constant, str) else set()


def _add(code: CodeType, reads: Reads) -> None:
    steps, tests_types = _steps(code), "isinstance" in code.co_names
    of_locals = {name: reads.uses[name] for name in code.co_cellvars if name in reads.uses}
    keys = defaultdict(set)

    def note(name: str, at: int) -> None:
        use = _use(steps, at, of_locals, tests_types)
        reads.uses[name] = max(use, reads.uses.get(name, use))

    for at, step in reversed(list(enumerate(steps[:-3]))):  # so a variable's uses precede its value
        name, before = str(step.value), steps[at - 1]
        is_of_self = before.is_a(*_LOCALS) and before.value == "self"
        if found := _key_after(steps, at):
            note(*found)
            keys[name].add(found[0])
        if step.is_a(*_LOCALS):
            if name in code.co_freevars:
                note(name, at)
            use = _use(steps, at, of_locals, tests_types)
            of_locals[name] = max(use, of_locals.get(name, use))
        elif step.is_a(*_GLOBALS):
            note(name, at)
            reads.globals.add(name)
        elif step.is_a(*_ATTRIBUTES):
            note(name, at)
            is_of_super = before.is_a(*_CALLS) and "super" in [s.value for s in steps[:at][-5:]]
            if is_of_self or is_of_super:
                reads.own.add(name)
            elif before.is_a(*_GLOBALS):
                reads.of_globals.add((str(before.value), name))
            else:
                reads.others.add(name)
        elif step.is_a("IMPORT_FROM"):
            reads.others.add(name)
        elif step.is_a("STORE_ATTR") and is_of_self:
            reads.assigned.add(name)
        elif step.is_a("LOAD_CONST", "RETURN_CONST"):
            takers = ("CALL_FUNCTION_KW", "CALL_KW", "IMPORT_NAME", "MAKE_FUNCTION")
            if not steps[at + 1].is_a(*takers):  # those take names
                reads.texts |= _texts_in(step.value)
            is_template = steps[at + 1].value == "format"
            if step.is_text and (is_template or steps[_taker(steps, at)].is_a(*_JOINS)):
                reads.pieces.add(name)
        reads.catches |= step.is_a("POP_EXCEPT")
    reads.table_keys.update(*(keys[name] for name, use in of_locals.items() if use is Use.WHOLE))
    reads.use_of_self = max(reads.use_of_self, of_locals.get("self", Use.ATTRIBUTE))
    reads.computes_names |= not _LOOKUPS.isdisjoint(reads.globals | reads.others | reads.own)


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    reads = Reads()
    for each in reversed(list(codes_in(code))):  # inner functions use the outer one's variables
        _add(each, reads)
    return reads


def without_docstrings(code: CodeType) -> CodeType:
    """A copy in which the texts that no instruction loads are empty."""
    loaded = {step.arg for step in dis.get_instructions(code) if step.opcode in dis.hasconst}
    constants = (
        without_docstrings(each)
        if isinstance(each, CodeType)
        else ("" if isinstance(each, str) and place not in loaded else each)
        for place, each in enumerate(code.co_consts)
    )
    return code.replace(co_consts=tuple(constants))
