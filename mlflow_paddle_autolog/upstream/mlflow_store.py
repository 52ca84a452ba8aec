"""MLflow's store objects."""

import contextvars
import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository
from mlflow.store.tracking.abstract_store import AbstractStore
from mlflow.store.tracking.rest_store import RestStore
from mlflow.tracking.default_experiment import registry as default_experiment
from mlflow.utils.rest_utils import http_request, verify_rest_response
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

from . import forks, mlflow_http, store_hooks
from .private_names import MissingName, attribute, find, if_missing

try:
    from mlflow.utils import workspace_context
except ImportError:  # before workspaces existed
    workspace_context = None

# key, value, time in ms, step, id of the logged model, name and digest of the data set
Point = tuple[str, float, int, int, str | None, Sequence[str] | None]

T = TypeVar("T")

_LOG_BATCH = "/api/2.0/mlflow/runs/log-batch"
single_attempts = mlflow_http.single_attempts
Batch = tuple[list[Metric], list[Param], list[RunTag]]

_NAME_CHECKS = {
    "experiment": "_validate_experiment_name",
    "model": "_validate_logged_model_name",
    **dict.fromkeys(("registered model", "version"), "_validate_model_name"),
}


def current_workspace() -> str | None:
    return workspace_context.get_request_workspace() if workspace_context else None


def in_workspace(name: str | None, work: Callable[[], T]) -> T:
    """Call `work` in a workspace, which changes nothing for the caller or for other threads."""

    def call() -> T:
        if name and workspace_context:
            workspace_context.set_server_request_workspace(name)
        return work()

    return contextvars.copy_context().run(call)


def store_opener() -> Callable[[str], AbstractStore]:
    return find("mlflow.tracking._tracking_service.utils._get_store")


def open_store(uri: str) -> AbstractStore:
    """The store itself. `MlflowClient` prints to standard output and links the active model."""
    with store_hooks.bypassed():
        return forks.guarded(lambda: store_opener()(uri))


def open_registry(tracking_uri: str, registry_uri: str | None) -> Any:
    with store_hooks.bypassed():
        open_client = attribute(MlflowClient(tracking_uri, registry_uri), "_get_registry_client")
        return forks.guarded(lambda: open_client().store)


def default_experiment_id() -> str:
    return default_experiment.get_experiment_id()


def artifact_repository(location: str, tracking_uri: str) -> Any:
    location = add_databricks_profile_info_to_artifact_uri(location, tracking_uri)
    with store_hooks.bypassed():
        if "tracking_uri" in inspect.signature(get_artifact_repository).parameters:
            return get_artifact_repository(location, tracking_uri=tracking_uri)
        if location.startswith("mlflow-artifacts:"):
            location = MlflowArtifactsRepository.resolve_uri(location, tracking_uri)
        return get_artifact_repository(location)


@if_missing("An artifact that the script logs in an outage may wait for the server.")
def forget_artifact_repository(run_id: str) -> None:
    """MLflow keeps each run's, so it would never open this one through our hooks."""
    find("mlflow.tracking._tracking_service.utils._artifact_repos_cache").pop(run_id, None)


def latest_points(run: Run) -> list[Metric]:
    """The last point of each metric, of which the public `run.data.metrics` has only the value."""
    return getattr(run.data, "_metric_objs", None) or []


@if_missing("A run that stock or a killed process left is continued from an earlier step.")
def last_steps(run: Run) -> dict[str, int] | None:
    """The last step of each metric, which the public `run.data.metrics` drops."""
    return {point.key: point.step for point in attribute(run.data, "_metric_objs")}


def _json_number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _dataset_fields(dataset: Sequence[str] | None) -> dict[str, str]:
    return {"dataset_name": dataset[0], "dataset_digest": dataset[1]} if dataset else {}


def log_batch(
    store: AbstractStore, run_id: str, points: Sequence[Point], tags: dict[str, str]
) -> None:
    if getattr(type(store), "log_batch", None) is not RestStore.log_batch:
        metrics = [
            Metric(*point[:4], model_id=point[4], run_id=run_id, **_dataset_fields(point[5]))
            for point in points
        ]
        store.log_batch(run_id, metrics, [], [RunTag(*tag) for tag in tags.items()])
        return
    # Going through protobuf costs ten times the CPU, all of it holding the GIL.
    body = {
        "run_id": run_id,
        "metrics": [
            {"key": key, "value": _json_number(value), "timestamp": time, "step": step}
            | ({"model_id": model_id} if model_id else {})
            | _dataset_fields(dataset)
            for key, value, time, step, model_id, dataset in points
        ],
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
    }
    response = http_request(
        store.get_host_creds(), _LOG_BATCH, "POST", json=body, raise_on_status=False
    )
    verify_rest_response(response, _LOG_BATCH)


def download_quietly(repository: Any, path: str, folder: str) -> str:
    """For small files, each of which would get a progress bar."""
    if not hasattr(repository, "_download_file"):
        return repository.download_artifacts(path, folder)
    repository._download_file(path, local := os.path.join(folder, "file"))
    return local


def checked_batch(metrics: list[Metric], params: list[Param], tags: list[RunTag]) -> Batch:
    """For a write that no store sees until later. Raises, and cuts long values, as one would."""
    with suppress(MissingName):  # then `sync` names what the store refuses
        find("mlflow.utils.validation._validate_param_keys_unique")(params)
        return find("mlflow.utils.validation._validate_batch_log_data")(metrics, params, tags)
    return metrics, params, tags


def check_call(subject: str, action: str, given: Mapping[str, Any]) -> None:
    """`subject` and `action` are those of the store's method."""
    with suppress(MissingName):
        if action == "create" and subject in _NAME_CHECKS:
            find(f"mlflow.utils.validation.{_NAME_CHECKS[subject]}")(given.get("name"))
        elif action == "set alias":
            find("mlflow.utils.validation._validate_model_alias_name")(given["alias"])
        for tag in [given["tag"]] if "tag" in given else given.get("tags") or ():
            find("mlflow.utils.validation._validate_tag")(tag.key, tag.value)
