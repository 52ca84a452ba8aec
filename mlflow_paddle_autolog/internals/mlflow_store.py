"""MLflow's store objects, and per-thread limits on their HTTP requests."""

import inspect
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from mlflow.entities import Metric, RunTag
from mlflow.environment_variables import (
    MLFLOW_HTTP_REQUEST_MAX_RETRIES,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
)
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository
from mlflow.store.tracking.rest_store import RestStore
from mlflow.tracking._tracking_service.utils import _get_store
from mlflow.tracking.default_experiment import registry as default_experiment
from mlflow.utils.rest_utils import http_request, verify_rest_response
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

try:
    from mlflow.utils import workspace_context
except ImportError:  # before workspaces existed
    workspace_context = None

# key, value, time in ms, step, id of the logged model
Point = tuple[str, float, int, int, str | None]

_LOG_BATCH = "/api/2.0/mlflow/runs/log-batch"
_thread = threading.local()


def _override_per_thread(variable: Any) -> Any:
    users_value = variable.get
    variable.get = lambda: getattr(_thread, "limits", {}).get(variable.name, users_value())
    return users_value


# MLflow takes these from the environment, which is the user's and is shared by all threads.
_override_per_thread(MLFLOW_HTTP_REQUEST_MAX_RETRIES)
_users_timeout = _override_per_thread(MLFLOW_HTTP_REQUEST_TIMEOUT)


@contextmanager
def single_attempts(timeout: float = math.inf) -> Iterator[None]:
    """On this thread, send each request once: a blind retry of a create makes a second run."""
    outer = getattr(_thread, "limits", {})
    _thread.limits = {
        MLFLOW_HTTP_REQUEST_MAX_RETRIES.name: 0,
        MLFLOW_HTTP_REQUEST_TIMEOUT.name: min(timeout, _users_timeout()),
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


def open_store(uri: str) -> Any:
    """The store itself. `MlflowClient` prints to standard output and links the active model."""
    return _get_store(uri)


def default_experiment_id() -> str:
    return default_experiment.get_experiment_id()


def artifact_repository(location: str, tracking_uri: str) -> Any:
    location = add_databricks_profile_info_to_artifact_uri(location, tracking_uri)
    if "tracking_uri" in inspect.signature(get_artifact_repository).parameters:
        return get_artifact_repository(location, tracking_uri=tracking_uri)
    if location.startswith("mlflow-artifacts:"):
        location = MlflowArtifactsRepository.resolve_uri(location, tracking_uri)
    return get_artifact_repository(location)


def latest_points(run: Any) -> list[Any]:
    """Each metric's last `Metric`; the public `run.data.metrics` drops the steps."""
    return list(run.data._metric_objs)


def _json_number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def log_batch(store: Any, run_id: str, points: Sequence[Point], tags: dict[str, str]) -> None:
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
