"""One call to a store's method, with its arguments by name."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ..journal import offline_ids
from ..journal.methods import METHODS, UNKNOWN, Method


@cache
def _parameters(interface: type, method: str) -> list[str]:
    if not hasattr(interface, method):
        return METHODS[method].parameters.split()
    return list(inspect.signature(getattr(interface, method)).parameters)[1:]


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """`value` with each text in it changed. If none changes, the very same object."""
    if isinstance(value, str):
        return change(value) if offline_ids.are_in(value) else value
    if isinstance(value, (list, tuple)):
        items = [_with_texts(item, change) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    is_entity = type(value).__module__.startswith("mlflow.entities") and hasattr(value, "__dict__")
    if is_entity and getattr(value, "key", None) not in (offline_ids.KEY_TAG, offline_ids.RUN_TAG):
        fields = vars(value)
        if (changed := _with_texts(old := list(fields.values()), change)) is not old:
            value = copy.copy(value)
            vars(value).update(zip(fields, changed, strict=True))
    return value


@dataclass(frozen=True)
class Request:
    method: str
    given: dict[str, Any]
    positional: tuple[str, ...]  # stores do not all name their parameters alike

    @classmethod
    def of(cls, interface: type, method: str, args: tuple[Any, ...], kwargs: Any) -> "Request":
        names = _parameters(interface, method)
        names = [*names, *map(str, range(len(names), len(args)))][: len(args)]
        return cls(method, dict(zip(names, args, strict=True)) | kwargs, tuple(names))

    @property
    def what(self) -> Method:
        return METHODS.get(self.method.removesuffix("_async"), UNKNOWN)

    def having(self, **changes: Any) -> "Request":
        return replace(self, given=self.given | changes)

    def with_ids(self, change: Callable[[str], str]) -> "Request":
        """`change` gets each text that holds an offline id."""
        return self.having(**{k: _with_texts(value, change) for k, value in self.given.items()})

    def mentions_offline_ids(self) -> bool:
        values = list(self.given.values())
        return _with_texts(values, lambda text: "") is not values

    def made_on(self, store: Any) -> Any:
        kwargs = {k: value for k, value in self.given.items() if k not in self.positional}
        return getattr(store, self.method)(
            *(self.given[name] for name in self.positional), **kwargs
        )
