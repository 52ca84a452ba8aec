"""The place where MLflow opens a store, a registry or an artifact repository.

Every `import mlflow` loads this, so it imports little. Until a training has begun, or
`MLFLOW_PADDLE_OFFLINE` is set, MLflow gets exactly what it opened.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from .. import offline
from ..patching import Patch

_SQLITE = "sqlite:///"
# While set, the real thing is opened. Unless it is empty, it names the only tracking store.
_bypass: ContextVar[str | None] = ContextVar("mlflow_paddle_bypass", default=None)
_is_choosing = ContextVar("mlflow_paddle_choosing_experiment", default=False)
_databases: dict[str, str] = {}
_is_engaged = False
_experiment_names: dict[str, str] = {}


def engage() -> None:
    """Look at the script's calls from now on."""
    global _is_engaged
    _is_engaged = True


@contextmanager
def bypassed(tracking_uri: str = "") -> Iterator[None]:
    """For our own calls. A registry in a database would look models up in the process's store."""
    token = _bypass.set(tracking_uri or _bypass.get() or "")
    try:
        yield
    finally:
        _bypass.reset(token)


def choose_experiment(choose: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Wraps the functions that only look an experiment up in order to use it, or else make it."""
    token = _is_choosing.set(True)
    try:
        return choose(*args, **kwargs)
    finally:
        _is_choosing.reset(token)


def is_choosing_experiment() -> bool:
    return _is_choosing.get()


def pinned(uri: str) -> str:
    """A relative SQLite URI means the file that it meant when it was first opened."""
    if not uri.startswith(_SQLITE) or ":memory:" in uri or "///file:" in uri:
        return uri
    return _databases.setdefault(uri, _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE)))


def _steps_in() -> bool:
    is_server = "_MLFLOW_SERVER_FILE_STORE" in os.environ
    return _bypass.get() is None and (_is_engaged or offline.covers_script()) and not is_server


def _tracking_uri(given: str | None) -> str:
    return given or sys.modules["mlflow.tracking"].get_tracking_uri()


def install(fluent: ModuleType, load_handler: Callable[[], ModuleType]) -> None:
    """The handler's functions get a way to open the real thing, and return what stands for it."""

    def handler() -> ModuleType | None:
        with suppress(ImportError):  # `autolog` says that this MLflow is not supported
            return load_handler() if _steps_in() else None
        return None

    def tracking(original: Any, store_uri: str | None = None, *args: Any, **kwargs: Any) -> Any:
        uri = _bypass.get() or _tracking_uri(store_uri)
        same_file = pinned(uri) if isinstance(uri, str) else uri
        opened = same_file if _is_engaged else uri
        open_real = partial(original, opened, *args, **kwargs)
        return ours.tracking_store(open_real, same_file) if (ours := handler()) else open_real()

    def registry(original: Any, store_uri: str | None = None, tracking_uri: Any = None) -> Any:
        opened = pinned(store_uri) if store_uri and _is_engaged else store_uri
        open_real = partial(original, opened, tracking_uri)
        if ours := handler():
            return ours.registry(open_real, _tracking_uri(tracking_uri), opened)
        return open_real()

    def artifacts(original: Any, artifact_uri: str, *args: Any, **kwargs: Any) -> Any:
        def open_real(uri: str) -> Any:
            return original(uri, *args, **kwargs)

        if ours := handler():
            tracking_uri = _tracking_uri(args[0] if args else kwargs.get("tracking_uri"))
            return ours.artifact_repository(open_real, artifact_uri, tracking_uri)
        return open_real(artifact_uri)

    with suppress(ImportError, AttributeError):  # then the script's calls stay as they are
        stores = import_module("mlflow.tracking._tracking_service.utils")._tracking_store_registry
        registries = import_module("mlflow.tracking._model_registry.utils")
        module = import_module("mlflow.store.artifact.artifact_repository_registry")
        Patch(module._artifact_repository_registry, "get_artifact_repository", artifacts)
        Patch(registries, "_get_store", registry)
        Patch(stores, "get_store", tracking)
        Patch(fluent, "_get_experiment_id_from_env", choose_experiment)


def remember_experiment(experiment: Any) -> None:
    """MLflow keeps only its id, which means nothing to another store that gets the spool."""
    if experiment is not None and experiment.name:
        _experiment_names[experiment.experiment_id] = experiment.name


def experiment_name(experiment_id: str | None) -> str | None:
    return _experiment_names.get(experiment_id or "")
