"""Replaces a function that belongs to someone else, in a way that can be undone.

`FrontEnd.patch` adds MLflow's `safe_patch` to this, for the calls that start a training.
"""

import functools
from collections.abc import Callable
from typing import Any

_ABSENT = object()
_MARK = "mlflow_paddle_patch"


class Patch:
    """Makes `owner.name(...)` call `wrapper(original, ...)`, until `undo` or the end of a `with`.

    `owner` is a class, a module or an instance. `default` stands in for an attribute that it does
    not have, such as a built-in function that a module uses.
    """

    def __init__(
        self,
        owner: Any,
        name: str,
        wrapper: Callable[..., Any],
        default: Callable[..., Any] | None = None,
    ) -> None:
        original = getattr(owner, name, default) if default else getattr(owner, name)
        self._owner, self._name = owner, name
        self._replaced = vars(owner).get(name, _ABSENT)
        self._is_undone = False

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if self._is_undone:
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        self._installed = patched
        setattr(patched, _MARK, self)
        setattr(owner, name, patched)

    def undo(self) -> None:
        """Put the original back. Under a later patch, this one stays and passes its calls on."""
        self._is_undone = True
        while (top := self._on_top()) and top._is_undone:
            if top._replaced is _ABSENT:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, top._replaced)

    def _on_top(self) -> "Patch | None":
        current = vars(self._owner).get(self._name)
        patch = getattr(current, _MARK, None)
        # `functools.wraps` copies the mark to other people's wrappers.
        return patch if patch and patch._installed is current else None

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def _forward_call(*args: Any, **kwargs: Any) -> Any:
    return globals()["_mlflow_paddle_target"].call(*args, **kwargs)


class Redirect:
    """Sends a module's function through `self.call`, which can be patched like any attribute.

    It changes the function itself, so it also reaches scripts that imported it by name earlier.
    A module can have one such function.
    """

    def __init__(self, function: Any) -> None:
        self._function, self._code = function, function.__code__
        self.call = type(function)(
            self._code, function.__globals__, function.__name__, function.__defaults__
        )
        self.call.__kwdefaults__ = function.__kwdefaults__
        function.__globals__["_mlflow_paddle_target"] = self
        function.__code__, function.__wrapped__ = _forward_call.__code__, self.call

    def undo(self) -> None:
        self._function.__code__ = self._code
        del self._function.__wrapped__
