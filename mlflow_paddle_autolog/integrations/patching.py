"""What all adapters share: the options in force, patching, and starting a recording."""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import mlflow
from mlflow.utils.autologging_utils import AUTOLOGGING_INTEGRATIONS, safe_patch
from packaging.version import InvalidVersion, Version

from .. import FLAVOR_NAME
from ..faults import Reporter
from ..internals import mlflow_fluent
from ..interruptions import is_interruption
from ..options import Options
from ..tracking import ranks
from ..tracking.recorder import Recorder, current

_about_versions = Reporter()


@dataclass(frozen=True)
class FrontEnd:
    name: str
    oldest: str
    first_unknown: str

    def version(self) -> str:
        try:
            return str(
                getattr(sys.modules[self.name], "__version__", None) or metadata.version(self.name)
            )
        except metadata.PackageNotFoundError:
            return "unknown"

    def may_be_logged(self, options: Options) -> bool:
        try:
            release = Version(Version(self.version()).base_version)
            if Version(self.oldest) <= release < Version(self.first_unknown):
                return True
        except InvalidVersion:
            pass
        stays_off = options.disable_for_unsupported_versions
        if not options.silent:
            _about_versions.warn(
                f"{self.name} {self.version()} is not a version that autologging knows (from "
                f"{self.oldest}, below {self.first_unknown}). Training is unaffected, but "
                f"{'is not logged' if stays_off else 'its log may be incomplete'}.",
                topic=self.name,
            )
        return not stays_off


def options_in_force() -> Options | None:
    """None while autologging is off."""
    config = AUTOLOGGING_INTEGRATIONS.get(FLAVOR_NAME)
    if not config or config["disable"]:
        return None
    return Options(**{name: config[name] for name in Options.names() if name in config})


class _Interrupted(BaseException):
    """Carries the user's exception past `safe_patch`, which would take it for a fault of ours."""


def patch(owner: Any, name: str, front_end: FrontEnd, logged_call: Callable[..., Any]) -> None:
    """Replace a method with `logged_call(options, original, *args, **kwargs)`, on rank 0."""

    def patched(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        mlflow_fluent.leave_autologging_session(FLAVOR_NAME)
        options = options_in_force()
        if options is None or not ranks.is_logging_rank() or not front_end.may_be_logged(options):
            return original(*args, **kwargs)
        try:
            return logged_call(options, original, *args, **kwargs)
        except Exception as error:
            if is_interruption(error):
                raise _Interrupted(error) from None
            raise

    # The recorder manages the run: `manage_run` would wait for the store on the training thread.
    safe_patch(FLAVOR_NAME, owner, name, patched, manage_run=False)
    safely = getattr(owner, name)

    @functools.wraps(safely)
    def interruptibly(*args: Any, **kwargs: Any) -> Any:
        try:
            return safely(*args, **kwargs)
        except _Interrupted as carrier:
            [error] = carrier.args
        raise error

    setattr(owner, name, interruptibly)


def options_for_one_training(defaults: Options, changes: Mapping[str, Any]) -> Options:
    """`safe_patch` sees only `autolog`'s own `exclusive`."""
    options = defaults.updated(changes)
    stays_out = changes.get("exclusive") and mlflow.active_run() and not current()
    return options.updated({"disable": True}) if stays_out else options


def start_recording(front_end: str, options: Options, **details: Any) -> Recorder:
    recorder = Recorder(front_end, options, **details)
    if options.live_curves:
        with recorder.guard("the live curves"):
            from ..views.live import show_live

            show_live(recorder)
    return recorder
