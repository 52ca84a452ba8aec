"""The helpers that MLflow's own flavors use to write and read a model's folder."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from mlflow.models.signature import _infer_signature_from_input_example as infer_from_example
from mlflow.models.utils import _save_example as save_example
from mlflow.tracking.artifact_utils import _download_artifact_from_uri as download
from mlflow.utils import environment, model_utils
from mlflow.utils.environment import _process_conda_env as process_conda_env
from mlflow.utils.environment import _PythonEnv as PythonEnv
from mlflow.utils.environment import _validate_env_arguments as validate_env_arguments
from mlflow.utils.model_utils import _add_code_from_conf_to_system_path as add_code_to_path
from mlflow.utils.model_utils import _get_flavor_configuration as flavor_configuration
from mlflow.utils.model_utils import _validate_and_copy_code_paths as copy_code_paths
from mlflow.utils.model_utils import _validate_and_get_model_config_from_file as read_model_config

__all__ = [
    "PythonEnv",
    "add_code_to_path",
    "conda_env_with",
    "copy_code_paths",
    "copy_extra_files",
    "download",
    "flavor_configuration",
    "infer_from_example",
    "process_conda_env",
    "process_pip_requirements",
    "read_model_config",
    "save_example",
    "validate_env_arguments",
]


def conda_env_with(requirements: list[str]) -> dict[str, Any]:
    lines = [environment._generate_mlflow_version_pinning(), *requirements]
    # MLflow's helper would warn at every training where there is no pip, as under uv.
    pip = next((f"pip<={found.version}" for found in metadata.distributions(name="pip")), "pip")
    dependencies = [f"python={platform.python_version()}", pip, {"pip": lines}]
    return {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": dependencies}


def process_pip_requirements(
    defaults: list[str] | None, given: Any, extra: Any
) -> tuple[dict[str, Any], list[str], list[str]]:
    """The conda environment, the requirements and the constraints."""
    if defaults is None or extra is not None or "MLFLOW_LOCK_MODEL_DEPENDENCIES" in os.environ:
        return environment._process_pip_requirements(defaults, given, extra)
    # MLflow would spend half a second confirming that the installed versions are installed.
    conda_env = conda_env_with(defaults)
    return conda_env, conda_env["dependencies"][-1]["pip"], []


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
