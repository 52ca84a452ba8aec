"""Wraps a written network into an MLflow model."""

import hashlib
import os
import platform
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.protos.databricks_pb2 import RESOURCE_ALREADY_EXISTS

from .. import FLAVOR_NAME, serving
from ..serving import tasks
from ..serving.engine_choice import prefers_onnx
from ..serving.graphs import PREFIX
from ..serving.spec import ModelSpec
from ..serving.tasks.base import Task
from ..upstream import mlflow_models
from . import requirements
from .save_options import SaveOptions

_CODE = "code"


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


def _ship_loader(code: Path, task: Task) -> str:
    """Named after its content, so that models with different loaders can share a process."""
    root = Path(serving.__file__).parent
    sources = {p.relative_to(root).as_posix(): p.read_bytes() for p in sorted(root.rglob("*.py"))}
    sources["__init__.py"] = sources.pop("shipped_init.py")
    # What no setting can choose stays out, since each file takes time to load.
    for name, kind in tasks.BY_NAME.items():
        is_unreachable = name not in tasks.CHOICES and task.name in tasks.CHOICES
        if is_unreachable or kind.needs_text > task.needs_text or kind.generates > task.generates:
            sources.pop(f"tasks/{kind.__module__.rpartition('.')[2]}.py", None)
    rooms = {"text": task.needs_text, "language": task.generates}
    rooms["ocr"] = task.name not in tasks.CHOICES
    sources = {k: v for k, v in sources.items() if rooms.get(k.partition("/")[0], True)}
    name = f"mlflow_paddle_loader_{hashlib.sha256(b''.join(sources.values())).hexdigest()[:12]}"
    for room in {Path(file_name).parent for file_name in sources}:
        (code / name / room).mkdir(parents=True, exist_ok=True)
    for file_name, source in sources.items():
        (code / name / file_name).write_bytes(source)
    return name


def write_package(
    folder: Path,
    spec: ModelSpec,
    model: Model,
    options: SaveOptions,
    imported: Collection[str],
    warn: Callable[[str], None],
) -> None:
    """`imported` are the packages that its pickles need."""
    if options.metadata is not None:
        model.metadata = options.metadata
    if (task := spec.task.head.name).startswith("llm/") and spec.task.input_schema(spec.graph):
        # Where MLflow and its gateways look for it.
        model.metadata = {"task": task, **(model.metadata or {})}
    code_paths = options.code_paths
    if isinstance(code_paths, list):
        code_paths = [str(path) for path in code_paths]
    users_code = mlflow_models.copy_code_paths(code_paths, folder, _CODE)
    on_onnx = [prefers_onnx(graph, spec.defaults) for graph in spec.networks.values()]
    if spec.graph.kind != "weights":
        loader = _ship_loader(folder / _CODE, spec.task)
        # Not through `mlflow.pyfunc`, which takes a tenth of a second to import.
        model.add_flavor(
            "python_function",
            loader_module=loader if options.enforces_signature else f"{loader}.self_checked",
            code=_CODE,
            model_path=PREFIX,
            env={"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
            python_version=platform.python_version(),
            config=spec.defaults,
            streamable=type(spec.task).stream is not Task.stream,
        )
    section = spec.section() | mlflow_models.copy_extra_files(options.extra_files, folder)
    if not all(on_onnx) and (note := requirements.serving_note()):
        section["serving_note"] = note
    model.add_flavor(FLAVOR_NAME, code=users_code, **section)
    if spec.graph.onnx and len(spec.networks) == 1:
        model.add_flavor("onnx", **requirements.onnx_flavor(spec.graph.onnx))
    model.model_size_bytes = sum(spec.files.values())
    model.save(str(folder / "MLmodel"))
    needed = [line for graph in spec.networks.values() for line in spec.task.requirements(graph)]
    requirements.write_environment(folder, options.environment, needed, imported, on_onnx, warn)
    for cache in list(folder.rglob("__pycache__")):
        shutil.rmtree(cache, ignore_errors=True)
