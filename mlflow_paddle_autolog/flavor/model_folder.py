"""Wraps a written network into an MLflow model."""

import hashlib
import os
import platform
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import paddle
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.protos.databricks_pb2 import RESOURCE_ALREADY_EXISTS

from .. import FLAVOR_NAME
from ..internals import mlflow_models
from . import requirements, runtime, signatures, weights_index
from .contents import Contents
from .model_config import read_config
from .runtime import transforms
from .runtime.config import checked_config
from .runtime.engine_choice import prefers_onnx
from .runtime.manifest import FORMAT_VERSION, PREFIX

_CODE = "code"


@dataclass
class Environment:
    conda_env: Any = None
    pip_requirements: Any = None
    extra_pip_requirements: Any = None
    code_paths: Any = None
    extra_files: Any = None
    model_config: Any = None


@contextmanager
def whole_or_nothing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft folder that becomes `path` only if all goes well."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise MlflowException(
            f"Path '{path}' already exists and is not empty", error_code=RESOURCE_ALREADY_EXISTS
        )
    # An existing folder may be a mount point or the working directory, so it is filled.
    existed = target.exists()
    draft = (target if existed else target.parent) / f".draft-{uuid.uuid4().hex[:8]}"
    draft.mkdir(parents=True)
    try:
        yield draft
        if existed:
            for item in list(draft.iterdir()):
                item.rename(target / item.name)
        else:
            draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _ship_loader(code: Path) -> str:
    """Named after its content, so that models with different loaders can share a process."""
    files = sorted(resources.files(runtime).iterdir(), key=lambda file: file.name)
    sources = {file.name: file.read_bytes() for file in files if file.name.endswith(".py")}
    sources["__init__.py"] = sources.pop("shipped_init.py")
    name = f"mlflow_paddle_loader_{hashlib.sha256(b''.join(sources.values())).hexdigest()[:12]}"
    (code / name).mkdir(parents=True, exist_ok=True)
    for file_name, source in sources.items():
        (code / name / file_name).write_bytes(source)
    return name


def write_package(
    folder: Path,
    contents: Contents,
    model: Model,
    environment: Environment,
    *,
    is_enforced: bool,
    warn: Callable[[str], None],
) -> None:
    """`is_enforced` says that the signature is the user's, and that MLflow is to enforce it."""
    manifest = contents.manifest
    # Version 3 changed only the pickle, so the releases before it still open any other model.
    manifest.format_version = FORMAT_VERSION if manifest.kind == "pickle" else 2
    manifest.paddle_version = paddle.__version__
    files = [*folder.glob(f"{PREFIX}.*"), folder / weights_index.INDEX, folder / weights_index.REST]
    manifest.files = {path.name: path.stat().st_size for path in sorted(files) if path.exists()}
    code_paths = environment.code_paths
    if isinstance(code_paths, list):
        code_paths = [str(path) for path in code_paths]
    users_code = mlflow_models.copy_code_paths(code_paths, folder, _CODE)
    config = checked_config(contents.config | read_config(environment.model_config))
    if config["engine"] == "onnx" and not manifest.onnx:  # it must serve all the same
        config["engine"] = "auto"
        if not contents.has_tried_onnx:
            warn("The engine 'onnx' needs `export_onnx=True`, so this model runs on Paddle.")
    runs_on_onnx = prefers_onnx(manifest, config)
    if manifest.kind != "weights":
        if model.signature and not is_enforced:
            with suppress(MlflowException):  # predicting says why there is no such output
                model.signature = signatures.for_output(model.signature, contents, config)
        # Not through `mlflow.pyfunc`, which takes a tenth of a second to import.
        model.add_flavor(
            "python_function",
            loader_module=_ship_loader(folder / _CODE) + ("" if is_enforced else ".self_checked"),
            code=_CODE,
            model_path=PREFIX,
            env={"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
            python_version=platform.python_version(),
            config=config,
        )
    section = {key: value for key, value in asdict(manifest).items() if value not in (None, [])}
    if not runs_on_onnx and (note := requirements.serving_note()):
        section["serving_note"] = note
    extra_files = mlflow_models.copy_extra_files(environment.extra_files, folder)
    model.add_flavor(FLAVOR_NAME, code=users_code, **section, **extra_files)
    if manifest.onnx:
        model.add_flavor("onnx", **requirements.onnx_flavor(manifest.onnx))
    model.model_size_bytes = sum(manifest.files.values())
    model.save(str(folder / "MLmodel"))
    requirements.write_environment(
        folder,
        conda_env=environment.conda_env,
        pip_requirements=environment.pip_requirements,
        extra_pip_requirements=environment.extra_pip_requirements,
        imported=contents.imported,
        picture_libraries=transforms.libraries(manifest.images),
        runs_on_onnx=runs_on_onnx,
        warn=warn,
    )
    for cache in list(folder.rglob("__pycache__")):
        shutil.rmtree(cache, ignore_errors=True)
