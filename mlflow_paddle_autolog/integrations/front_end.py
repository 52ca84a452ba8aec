"""A way of training that autologging knows: its versions, and the patches that it has now."""

import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from types import ModuleType
from typing import Any, Protocol, TypeVar

from mlflow.utils.autologging_utils import safe_patch
from packaging.version import InvalidVersion, Version

from .. import FLAVOR_NAME, ranks
from ..faults import once_per_process
from ..options import Options, options_in_force
from ..patching import Patch, Redirect
from ..signals.interruptions import is_interruption
from ..upstream import mlflow_fluent
from .adapter import Adapter, run

_OF_A_CHECKOUT = "0.0.0"

_is_inside = ContextVar("is_inside_front_end", default=False)
is_inside_front_end = _is_inside.get  # whether or not that call is logged


class _Undoable(Protocol):
    def undo(self) -> None: ...


T = TypeVar("T", bound=_Undoable)


class _Interrupted(BaseException):
    """Carries the user's exception past `safe_patch`, which would take it for a fault of ours."""


def _raising_interruptions(safely: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before = _is_inside.set(True)
    try:
        return safely(*args, **kwargs)
    except _Interrupted as carrier:
        [error] = carrier.args
    finally:
        _is_inside.reset(before)
    raise error


@dataclass
class FrontEnd:
    """What an adapter patches through. All its patches are undone when autologging is."""

    name: str
    oldest: str
    first_unknown: str
    _patches: list[_Undoable] = field(default_factory=list)

    def version(self) -> str:
        try:
            return str(
                getattr(sys.modules[self.name], "__version__", None) or metadata.version(self.name)
            )
        except metadata.PackageNotFoundError:
            return _OF_A_CHECKOUT

    def knows(self, version: str) -> bool:
        with suppress(InvalidVersion):
            release = Version(Version(version).base_version)
            # A checkout has no version. Its adapter says so if it does not find its hooks.
            is_checkout = release == Version(_OF_A_CHECKOUT)
            return is_checkout or Version(self.oldest) <= release < Version(self.first_unknown)
        return False

    def may_be_logged(self, options: Options) -> bool:
        """True on rank 0, unless the options rule this version out."""
        if not ranks.is_logging_rank():
            return False
        if self.knows(self.version()):
            return True
        stays_off = options.disable_for_unsupported_versions
        if not options.silent:
            once_per_process.warn(
                f"{self.name} {self.version()} is not a version that autologging knows (from "
                f"{self.oldest}, below {self.first_unknown}). Training is unaffected, but "
                f"{'is not logged' if stays_off else 'its log may be incomplete'}.",
                topic=self.name,
            )
        return not stays_off

    def patch(self, owner: object, name: str, logged_call: Callable[..., Any]) -> None:
        """Through `safe_patch`, replace a method with `logged_call(options, original, ...)`."""

        def patched(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            mlflow_fluent.leave_autologging_session(FLAVOR_NAME)
            options = options_in_force()
            if options is None or not self.may_be_logged(options):
                return original(*args, **kwargs)
            try:
                return logged_call(options, original, *args, **kwargs)
            except Exception as error:
                if is_interruption(error):
                    raise _Interrupted(error) from None
                raise

        # `Training` manages the run: `manage_run` would wait for the store on the training thread.
        safe_patch(FLAVOR_NAME, owner, name, patched, manage_run=False)
        self.wrap(owner, name, _raising_interruptions)

    def record(self, owner: object, name: str, adapter: type[Adapter]) -> None:
        """Have each call of this method recorded as a training."""
        self.patch(owner, name, partial(run, adapter, self.name))

    def record_each_class(self, module: ModuleType, name: str, adapter: type[Adapter]) -> None:
        """As `record`, for each class of the module that defines this method itself."""
        for kind in list(vars(module).values()):
            if isinstance(kind, type) and kind.__module__ == module.__name__ and name in vars(kind):
                self.record(kind, name, adapter)

    def record_function(self, function: Callable[..., Any], adapter: type[Adapter]) -> None:
        """As `record`, for a function that scripts may have imported by name already."""
        self.record(self.keep(Redirect(function)), "call", adapter)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace a function with `wrapper(original, ...)`, where `safe_patch` cannot serve."""
        self.keep(Patch(owner, name, wrapper))

    def keep(self, patch: T) -> T:
        """Have it undone when autologging is switched off."""
        self._patches.append(patch)
        return patch

    def undo_patches(self) -> None:
        """MLflow undoes its own part of `patch` afterwards."""
        while self._patches:
            self._patches.pop().undo()
