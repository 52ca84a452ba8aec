"""The helpers that MLflow's own flavors use to write and read a model's folder.

Where leaving one out would give a model that lacks what the caller asked for, a missing one raises.
"""

import os
import platform
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.utils import model_utils
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from ..patching import Patch
from .private_names import attribute, find, if_missing

# The conda environment, the requirements and the constraints.
Requirements = tuple[dict[str, Any], list[str], list[str]]
_HAS_NO_LOGGED_MODELS = re.compile(r"/logged-models\S* failed with error code (404|405|501)")
_OF_LOGGED_MODELS = ("name", "params", "tags", "model_type", "step", "model_id")
VALIDATING = "validate_serving_input"  # which `Model.log` reads, and passes on to `save_model`


def log(flavor: Any, arguments: dict[str, Any]) -> Any:
    """On a server without logged models, the model becomes a folder of the run."""
    arguments = {VALIDATING: False} | arguments  # it parses the example as if for the signature
    try:
        return Model.log(flavor=flavor, **arguments)
    except MlflowException as error:
        if not _HAS_NO_LOGGED_MODELS.search(error.message):
            raise
    folder = arguments.get("name") or arguments.get("artifact_path") or "model"
    kept = {name: value for name, value in arguments.items() if name not in _OF_LOGGED_MODELS}
    return attribute(Model, "_log_v2")(flavor=flavor, **kept | {"artifact_path": folder})


def registering_only(is_fit: Callable[[Model], bool]) -> AbstractContextManager[object]:
    """While the block runs, `Model.log` on this thread registers only a model that passes."""
    thread = threading.current_thread()

    def register(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        folder = kwargs.get("local_model_path") if threading.current_thread() is thread else None
        return original(*args, **kwargs) if not folder or is_fit(Model.load(folder)) else None

    try:
        return Patch(mlflow.tracking._model_registry.fluent, "_register_model", register)
    except AttributeError:
        return nullcontext()


def download(uri: str, folder: str | None) -> str:
    if (path := download_artifacts(artifact_uri=uri, dst_path=folder)) is None:  # in MLflow 3.1
        raise MlflowException("Nothing could be downloaded from that URI.", RESOURCE_DOES_NOT_EXIST)
    return path


def _is_local(uri: str) -> bool:
    return os.path.exists(uri) or is_local_uri(uri, is_tracking_or_registry_uri=False)


def with_version(uri: str) -> str:
    """With the version in place of an alias, a stage or `latest`, all of which move."""
    if not re.fullmatch(r"models:/[^/]+(@[^/]+|/(?i:latest|staging|production|archived))", uri):
        return uri
    return "models:/{}/{}".format(*get_model_name_and_version(mlflow.MlflowClient(), uri))


def logged_model(client: mlflow.MlflowClient, model_id: str) -> Any:
    """None if the store does not have it, or has no logged models at all."""
    try:
        return client.get_logged_model(model_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST" or _HAS_NO_LOGGED_MODELS.search(
            error.message
        ):
            return None
        raise


def new_logged_model(client: mlflow.MlflowClient, run: Any, name: str, tags: Any) -> Any:
    """Its id, or None on a server without logged models."""
    try:
        return client.create_logged_model(
            run.info.experiment_id, name, run.info.run_id, tags
        ).model_id
    except MlflowException as error:
        if _HAS_NO_LOGGED_MODELS.search(error.message):
            return None
        raise


def locate(uri: str) -> tuple[Callable[[str | None], str], bool]:
    """What downloads a model into a folder, and whether with None it would make no copy."""
    if not ModelsArtifactRepository.is_models_uri(uri):
        return partial(download, uri), _is_local(uri)
    root, path = ModelsArtifactRepository.split_models_uri(uri)
    repository = get_artifact_repository(root)
    place = getattr(repository, "repo", repository).artifact_uri
    # The files of a model that waits in the spool are not yet in their place.
    is_there = _is_local(place) and Path(local_file_uri_to_path(place), path, "MLmodel").exists()

    def download_resolved(folder: str | None) -> str:
        if folder is not None:
            os.makedirs(folder, exist_ok=True)
        return repository.download_artifacts(path, folder)

    return download_resolved, is_there


@if_missing("Input examples are not saved with models.")
def save_example(model: Model, example: Any, folder: Path) -> None:
    if example is not None:
        find("mlflow.models.utils._save_example")(model, example, str(folder))


@if_missing("Arguments for a model's environment that exclude each other are not refused.")
def validate_env_arguments(conda_env: Any, pip_requirements: Any, extra: Any) -> None:
    find("mlflow.utils.environment._validate_env_arguments")(conda_env, pip_requirements, extra)


@if_missing("Models get no python_env.yaml, and MLflow reads their conda.yaml in its place.")
def write_python_env(path: Path) -> None:
    find("mlflow.utils.environment._PythonEnv").current().to_yaml(str(path))


@if_missing("Models require exactly this version of it.", lambda: f"mlflow=={mlflow.__version__}")
def _mlflow_requirement() -> str:
    return find("mlflow.utils.environment._generate_mlflow_version_pinning")()


def conda_env_with(requirements: list[str]) -> dict[str, Any]:
    lines = [_mlflow_requirement(), *requirements]
    # MLflow's helper would warn at every training where there is no pip, as under uv.
    pip = next((f"pip<={found.version}" for found in metadata.distributions(name="pip")), "pip")
    dependencies = [f"python={platform.python_version()}", pip, {"pip": lines}]
    return {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": dependencies}


def process_conda_env(conda_env: Any) -> Requirements:
    return find("mlflow.utils.environment._process_conda_env")(conda_env)


def process_pip_requirements(defaults: list[str] | None, given: Any, extra: Any) -> Requirements:
    if defaults is None or extra is not None or "MLFLOW_LOCK_MODEL_DEPENDENCIES" in os.environ:
        return find("mlflow.utils.environment._process_pip_requirements")(defaults, given, extra)
    # MLflow would spend half a second confirming that the installed versions are installed.
    conda_env = conda_env_with(defaults)
    return conda_env, conda_env["dependencies"][-1]["pip"], []


def copy_code_paths(paths: Any, folder: Path, name: str) -> str | None:
    if paths is None:
        return None
    return find("mlflow.utils.model_utils._validate_and_copy_code_paths")(paths, str(folder), name)


def add_code_to_path(folder: Path, flavor: Mapping[str, Any]) -> None:
    if flavor.get("code"):
        find("mlflow.utils.model_utils._add_code_from_conf_to_system_path")(str(folder), flavor)


def read_model_config(path: str) -> dict[str, Any]:
    return find("mlflow.utils.model_utils._validate_and_get_model_config_from_file")(path)


def copy_extra_files(uris: list[Any] | None, folder: Path) -> dict[str, Any]:
    if not uris:
        return {}
    if not isinstance(uris, (list, tuple)):
        raise TypeError(f"`extra_files` takes a list, not {type(uris).__name__}.")
    if copy := getattr(model_utils, "_copy_extra_files", None):
        return copy([str(uri) for uri in uris], str(folder))
    target = folder / "extra_files"
    target.mkdir()
    names = [Path(download(str(uri), str(target))).name for uri in uris]
    return {"extra_files": [{"path": f"extra_files/{name}"} for name in names]}
