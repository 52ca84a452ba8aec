"""MLflow's store objects, and per-thread limits on their HTTP requests."""

import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from mlflow.entities import Metric, Run, RunTag
from mlflow.environment_variables import (
    MLFLOW_HTTP_REQUEST_MAX_RETRIES,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
)
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository
from mlflow.store.tracking.abstract_store import AbstractStore
from mlflow.store.tracking.rest_store import RestStore
from mlflow.tracking.default_experiment import registry as default_experiment
from mlflow.utils.rest_utils import http_request, verify_rest_response
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

from ..patching import Patch
from .private_names import attribute, find, if_missing

try:
    from mlflow.utils import workspace_context
except ImportError:  # before workspaces existed
    workspace_context = None

# key, value, time in ms, step, id of the logged model
Point = tuple[str, float, int, int, str | None]

_LOG_BATCH = "/api/2.0/mlflow/runs/log-batch"
_thread = threading.local()


def _limit_per_thread(variable: Any) -> None:
    def get(users_value: Callable[[], float]) -> float:
        return min(users_value(), getattr(_thread, "limits", {}).get(variable.name, math.inf))

    Patch(variable, "get", get)


# MLflow takes these from the environment, which is the user's and is shared by all threads.
_limit_per_thread(MLFLOW_HTTP_REQUEST_MAX_RETRIES)
_limit_per_thread(MLFLOW_HTTP_REQUEST_TIMEOUT)


@contextmanager
def single_attempts(timeout: float = math.inf) -> Iterator[None]:
    """On this thread, send each request once: a blind retry of a create makes a second run."""
    outer = getattr(_thread, "limits", {})
    _thread.limits = {
        MLFLOW_HTTP_REQUEST_MAX_RETRIES.name: 0,
        MLFLOW_HTTP_REQUEST_TIMEOUT.name: timeout,
    }
    try:
        yield
    finally:
        _thread.limits = outer


def current_workspace() -> str | None:
    return workspace_context.get_request_workspace() if workspace_context else None


def in_workspace(name: str | None) -> AbstractContextManager[Any]:
    if name and hasattr(workspace_context, "ServerWorkspaceContext"):
        return workspace_context.ServerWorkspaceContext(name)
    return nullcontext()


def store_opener() -> Callable[[str], AbstractStore]:
    return find("mlflow.tracking._tracking_service.utils._get_store")


def open_store(uri: str) -> AbstractStore:
    """The store itself. `MlflowClient` prints to standard output and links the active model."""
    return store_opener()(uri)


def default_experiment_id() -> str:
    return default_experiment.get_experiment_id()


def artifact_repository(location: str, tracking_uri: str) -> Any:
    location = add_databricks_profile_info_to_artifact_uri(location, tracking_uri)
    if "tracking_uri" in inspect.signature(get_artifact_repository).parameters:
        return get_artifact_repository(location, tracking_uri=tracking_uri)
    if location.startswith("mlflow-artifacts:"):
        location = MlflowArtifactsRepository.resolve_uri(location, tracking_uri)
    return get_artifact_repository(location)


@if_missing("A run that stock or a killed process left is continued from an earlier step.")
def last_steps(run: Run) -> dict[str, int] | None:
    """The last step of each metric, which the public `run.data.metrics` drops."""
    return {point.key: point.step for point in attribute(run.data, "_metric_objs")}


def _json_number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def log_batch(
    store: AbstractStore, run_id: str, points: Sequence[Point], tags: dict[str, str]
) -> None:
    if getattr(type(store), "log_batch", None) is not RestStore.log_batch:
        metrics = [Metric(*point[:4], model_id=point[4], run_id=run_id) for point in points]
        store.log_batch(run_id, metrics, [], [RunTag(*tag) for tag in tags.items()])
        return
    # Going through protobuf costs ten times the CPU, all of it holding the GIL.
    body = {
        "run_id": run_id,
        "metrics": [
            {"key": key, "value": _json_number(value), "timestamp": time, "step": step}
            | ({"model_id": model_id} if model_id else {})
            for key, value, time, step, model_id in points
        ],
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
    }
    response = http_request(
        store.get_host_creds(), _LOG_BATCH, "POST", json=body, raise_on_status=False
    )
    verify_rest_response(response, _LOG_BATCH)
