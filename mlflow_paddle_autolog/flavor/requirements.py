"""What must be installed where a model is served."""

import re
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.models
import yaml
from mlflow.exceptions import MlflowException
from packaging.utils import canonicalize_name
from packaging.version import Version

from .. import FLAVOR_NAME
from ..internals import mlflow_models

INSTALL_HINT = (
    "PaddlePaddle is not installed. Install `paddlepaddle` for the CPU or `paddlepaddle-gpu` "
    "(not both), for instance through this package's extras `cpu` and `gpu`."
)
_OWN_DISTRIBUTION = "mlflow-paddle-autolog"
_NEWEST_GPU_BUILD_ON_PYPI = Version("2.6.2")


def _installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def paddle_distribution() -> tuple[str, str]:
    for name in ("paddlepaddle-gpu", "paddlepaddle"):
        if version := _installed_version(name):
            return name, version
    for name in metadata.packages_distributions().get("paddle", []):
        return name, metadata.version(name)
    raise MlflowException(INSTALL_HINT)


def get_default_pip_requirements() -> list[str]:
    """What an exported graph needs besides MLflow."""
    name, version = paddle_distribution()
    # Paddle imports setuptools without declaring it.
    return [f"{name}=={Version(version).public}", "setuptools"]


def get_default_conda_env() -> dict[str, Any]:
    return mlflow_models.conda_env_with(get_default_pip_requirements())


def serving_note() -> str | None:
    name, text = paddle_distribution()
    version = Version(text)
    is_on_pypi = version <= _NEWEST_GPU_BUILD_ON_PYPI and not (version.post or version.local)
    if name == "paddlepaddle" or (name == "paddlepaddle-gpu" and is_on_pypi):
        return None
    return (
        f"This model requires {name}=={text}, which PyPI does not have. To serve it, install that "
        "build from Paddle's own package index (see https://www.paddlepaddle.org.cn/install), or "
        f"serve on the CPU with paddlepaddle=={version.base_version} in its place."
    )


def _name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def _inferred(folder: Path) -> list[str]:
    """Load the model in a fresh interpreter, and see what it imports."""
    defaults = get_default_pip_requirements()
    # That interpreter imports the loader before it has put the model's code on its path.
    sys.path.append(code := str(folder / "code"))
    try:
        found = mlflow.models.infer_pip_requirements(str(folder), FLAVOR_NAME, fallback=defaults)
    finally:
        sys.path.remove(code)
    covered = {_OWN_DISTRIBUTION, "paddlepaddle", *map(_name_in, defaults)}
    # Importing setuptools exposes the packages vendored in it, which nobody installed.
    return [
        line
        for line in found
        if line.startswith("--")
        or (_name_in(line) not in covered and _is_installed_by_itself(_name_in(line)))
    ]


def _is_installed_by_itself(name: str) -> bool:
    try:
        return "_vendor" not in str(metadata.distribution(name).locate_file(""))
    except metadata.PackageNotFoundError:
        return False


def write_environment(
    folder: Path,
    *,
    conda_env: Any,
    pip_requirements: Any,
    extra_pip_requirements: Any,
    infer: bool,
    warn: Callable[[str], None],
) -> None:
    if conda_env is not None:
        conda_env, requirements, constraints = mlflow_models.process_conda_env(conda_env)
    else:
        defaults = None
        if pip_requirements is None:
            defaults = get_default_pip_requirements() + (_inferred(folder) if infer else [])
            if note := serving_note():
                warn(note)
        conda_env, requirements, constraints = mlflow_models.process_pip_requirements(
            defaults, pip_requirements, extra_pip_requirements
        )
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda_env), encoding="utf-8")
    (folder / "requirements.txt").write_text("\n".join(requirements), encoding="utf-8")
    if constraints:
        (folder / "constraints.txt").write_text("\n".join(constraints), encoding="utf-8")
    mlflow_models.write_python_env(folder / "python_env.yaml")
