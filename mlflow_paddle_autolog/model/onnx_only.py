"""Makes a model that has only ONNX graphs out of one that is written already."""

import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.models import Model

from ..export import jobs
from ..export.process import Export
from ..faults import Reporter
from ..options import Options
from ..serving.errors import refuse
from ..serving.graphs import PREFIX, Graph, graph_file
from ..serving.spec import ModelSpec
from ..serving.tasks.base import Task
from . import onnx_graph, requirements
from .model_folder import write_package
from .paddles_export import ExportResult
from .save_options import SaveOptions


def _converted(prefix: Path, graph: Graph, task: Task, folder: Path) -> Path:
    if problem := requirements.obstacle_to_onnx():
        raise refuse(f"The model has no ONNX graph, and converting it needs {problem}")
    folder.mkdir()
    for path in filter(None, [graph_file(prefix), prefix.with_suffix(".pdiparams")]):
        shutil.copyfile(path, folder / f"{PREFIX}{path.suffix}")
    with closing(Export("the model", Options.export_timeout, Reporter())) as export:
        if not (graph.inputs and graph.scores["shape"]):  # stock's models do not list them
            seen, _ = export.call(jobs.describe_graph, folder / PREFIX)
            graph = replace(graph, inputs=seen.inputs, outputs=seen.outputs)
        if reason := onnx_graph.convert(folder, ExportResult(graph), task, export):
            raise refuse(f"The model cannot be converted to ONNX: {reason}.")
    return folder / onnx_graph.FILE


def float_graphs(folder: Path, spec: ModelSpec, scratch: Path) -> dict[str, Path]:
    """The ONNX file of each of a model's networks. One that has none is converted in `scratch`."""
    return {
        name: folder / graph.onnx
        if graph.onnx
        else _converted(folder / graph.pickled_model, graph, spec.task, scratch / f"{name}-float")
        for name, graph in spec.networks.items()
    }


def write(folder: Path, original: Path, spec: ModelSpec, graphs: Mapping[str, Path]) -> None:
    """As the model in `original`, but as `spec` has it, and with these files as its networks."""
    before, networks = Model.load(str(original)), {}
    for name, graph in spec.networks.items():
        file = Path(graph.pickled_model).with_name(onnx_graph.FILE)
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(graphs[name], folder / file)
        networks[name] = replace(graph, kind="onnx", onnx=file.as_posix())
    example = before.saved_input_example_info or {}
    kept = [*spec.task.files(), example.get("artifact_path"), example.get("serving_input_path")]
    for path in (original / name for name in kept if name):
        if path.exists():
            (shutil.copytree if path.is_dir() else shutil.copyfile)(
                path, folder / path.relative_to(original)
            )
    sizes = {str(each.onnx): (folder / str(each.onnx)).stat().st_size for each in networks.values()}
    model = Model(signature=before.signature, saved_input_example_info=example or None)
    is_enforced = not before.flavors["python_function"]["loader_module"].endswith(".self_checked")
    extra = [str(path) for path in (original / "extra_files").glob("*")]
    options = SaveOptions(
        signature=before.signature if is_enforced else None,
        metadata=before.metadata,
        extra_files=extra,
    )
    written = ModelSpec(networks, spec.task, spec.defaults, sizes, spec.paddle_version)
    write_package(folder, written, model, options, (), Reporter().warn)


def copy(folder: Path, path: Path, model: Model, metadata: Mapping[str, Any]) -> None:
    """To `path`, as the logged model that MLflow has begun to describe in `model`."""
    shutil.copytree(folder, path, dirs_exist_ok=True)
    written = Model.load(str(folder))
    model.flavors, model.signature = written.flavors, written.signature
    model.saved_input_example_info = written.saved_input_example_info
    model.model_size_bytes = written.model_size_bytes
    model.metadata = {**(written.metadata or {}), **metadata}
    model.save(str(path / "MLmodel"))
