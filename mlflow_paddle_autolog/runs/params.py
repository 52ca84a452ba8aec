"""Turns nested settings into params, or into a file of plain YAML. A bad one costs only itself."""

import dataclasses
import enum
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import yaml

from ..faults import describe
from ..gate import masker, public_settings
from ..signals.interruptions import is_interruption
from ..split_tensors import REASON, holds_split, is_split
from .scalars import holds_one_number, to_number

MAX_PARAM_LENGTH = 6000
MOST_LEVELS = 100
MOST_VALUES = 200_000  # in one top-level setting

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Warn = Callable[[str], None]


def _printed(value: Any) -> str:
    if holds_split(value):
        return f"<is {REASON}>"
    if isinstance(value, enum.Enum):
        value = value.value
    elif hasattr(value, "numpy") and holds_one_number(value):
        value = to_number(value)
    elif callable(value) and hasattr(value, "__qualname__"):
        value = value.__qualname__
    return value if isinstance(value, str) else _ADDRESS.sub("", str(value))


def _stand_in(value: object, error: Exception, warn: Warn) -> str:
    if is_interruption(error):
        raise error
    warn(f"cannot be printed ({describe(error)})")
    return f"<unprintable {type(value).__name__}>"


def to_text(value: object, limit: int, warn: Warn = lambda problem: None) -> str:
    try:
        text = _printed(value)
    except Exception as error:
        text = _stand_in(value, error, warn)
    return _UNSTORABLE.sub("\ufffd", text[:limit])


def _members(value: Any) -> Mapping[Any, Any] | None:
    """The settings inside a value, or None if it is a single one."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        held = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        return getattr(value, "__dict__", held)
    return vars(value) if type(value).__name__.endswith("Namespace") else None


def flatten(settings: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Nested values under dotted names. A list, since two paths can spell the same name."""
    members = _members(settings)
    if members is None or (prefix and not members):
        return [(prefix, settings)]
    return [
        pair
        for key, value in members.items()
        for pair in flatten(value, f"{prefix}.{key}" if prefix else str(key))
    ]


class _TooLarge(BaseException):
    """Passes the handlers for one value's own errors."""


class _Copier:
    """Copies settings into plain containers, without cycles and of bounded size."""

    def __init__(self, warn: Callable[[str, str], None]) -> None:
        self._warn = warn
        self._path: list[int] = []
        self._room = MOST_VALUES

    def copy(self, value: Any, name: str = "", in_list: bool = False) -> Any:
        if len(self._path) == 1:
            self._room = MOST_VALUES
        self._room -= 1
        try:
            if self._room < 0:
                raise _TooLarge
            return self._copy_container(value, name, in_list)
        except Exception as error:
            return _stand_in(value, error, partial(self._warn, name))
        except _TooLarge:
            if len(self._path) > 1:
                raise
            return self._refuse(name, f"holds more than {MOST_VALUES:,} values")

    def _copy_container(self, value: Any, name: str, in_list: bool) -> Any:
        if is_split(value):
            return self._refuse(name, f"is {REASON}")
        # A list becomes one text, in which a dataclass prints as it likes.
        members = None if in_list and not isinstance(value, Mapping) else _members(value)
        if members is None and type(value) not in (list, tuple):
            return value
        if id(value) in self._path:
            return self._refuse(name, "refers to itself")
        if len(self._path) > MOST_LEVELS:
            return self._refuse(name, f"is nested more than {MOST_LEVELS} levels deep")
        self._path.append(id(value))
        try:
            if members is None:  # further items would not fit into the text
                shown = value[: MAX_PARAM_LENGTH // 3 + 1]
                return type(value)(self.copy(item, name, True) for item in shown)
            prefix = f"{name}." if name else ""
            named = ((self._key(k, name), v) for k, v in members.items())
            return {k: self.copy(v, f"{prefix}{k}"[:250], in_list) for k, v in named}
        finally:
            self._path.pop()

    def _key(self, key: object, name: str) -> object:
        try:
            str(key)
        except Exception as error:
            return _stand_in(key, error, partial(self._warn, name))
        return key

    def _refuse(self, name: str, problem: str) -> str:
        self._warn(name, problem)
        return f"<{problem}>"


class PublicParams(NamedTuple):
    texts: dict[str, str]
    withheld: list[str]  # the names of those that were left out as secrets, or masked in part


def as_params(settings: object, warn: Warn) -> PublicParams:
    problems: dict[str, str] = {}  # the first name that has each

    def note(name: str, problem: str) -> None:
        problems.setdefault(problem, name)

    plain, mask = _Copier(note).copy(settings), masker()
    texts: dict[str, str] = {}
    withheld = dict(flatten(plain))
    for name, value in flatten(public_settings(plain)):
        printed = to_text(value, 2 * MAX_PARAM_LENGTH, partial(note, name))
        # An object may print a secret that it holds. Cut only then, or half of one might stay.
        text = printed if type(value) in (str, int, float, bool) else mask(printed)
        given = withheld.get(name, value)
        if text == (printed if given is value else to_text(given, 2 * MAX_PARAM_LENGTH)):
            withheld.pop(name, None)
        while name in texts:
            name += "_2"
        texts[name] = text[:MAX_PARAM_LENGTH]
    for problem, name in problems.items():
        warn(f"The param {name!r} {problem}, so a placeholder is logged for it.")
    return PublicParams(texts, list(withheld))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else to_text(value, MAX_PARAM_LENGTH)


def as_yaml(config: object) -> str:
    return yaml.safe_dump(public_settings(_plain(config)), allow_unicode=True, sort_keys=False)
