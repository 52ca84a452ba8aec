"""`write_model`, the one way in which a model comes to be."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import paddle
from mlflow.models import Model

from ..export.messages import SCRATCH
from ..faults import Reporter
from ..gate import clean_files
from ..internals import mlflow_models, paddle_core
from ..serving import inputs, tasks
from ..serving.config import Config
from ..serving.errors import refuse
from ..serving.graphs import PREFIX, Graph
from ..serving.spec import ModelSpec
from ..serving.tasks.base import Task
from . import example_batches, onnx_graph, picture_transform, signatures, weights_index
from .facts import NetworkFacts
from .model_folder import write_package
from .network_writer import NetworkWriter, Source
from .save_options import SaveOptions
from .task_detection import detect_task, fits_scores, with_meanings
from .training_data import TrainingData
from .unchecked import ExportResult

FURTHER_NETWORKS = "networks"


def _with_pictures(
    result: ExportResult, source: Source, options: SaveOptions, reporter: Reporter
) -> Graph:
    graph, known, data = result.graph, source.facts.known.graph, source.facts.data or TrainingData()
    if options.transform is None and data.dataset is None and known.images:
        graph = replace(graph, images=picture_transform.fitted(known.images, graph))
        is_loaded = bool(known.inputs)
        bound = known.largest_value if is_loaded else picture_transform.largest_value(graph, None)
        return replace(graph, largest_value=bound)
    images = picture_transform.describe_images(graph.inputs, data, options.transform, reporter)
    graph = replace(graph, images=images)
    real = result.sample if source.facts.batch or options.input_example is not None else None
    bound = picture_transform.largest_value(graph, real)
    return replace(
        graph, largest_value=bound if real or graph.takes_pictures else known.largest_value
    )


def _described(
    result: ExportResult, source: Source, options: SaveOptions, reporter: Reporter
) -> Graph:
    """The exported graph, with what the user, training and the front end know of it."""
    graph, facts = _with_pictures(result, source, options, reporter), source.facts
    known, columns = (
        facts.known.graph,
        example_batches.column_names(options.input_example, graph.inputs),
    )
    if options.classes and not fits_scores(options.classes, graph):
        raise refuse(
            f"`classes` has {len(options.classes)} names, and the network's output has the shape "
            f"{['batch', *graph.scores['shape'][1:]]}."
        )
    if known.inputs and result.checked_copy is None and graph.kind == "graph":
        # A loaded graph has lost its nesting, and the names of its outputs.
        if known.input_names == graph.input_names:
            graph = replace(graph, inputs=known.inputs)
        if len(known.outputs) == len(graph.outputs):
            pairs = zip(graph.outputs, known.outputs, strict=True)
            graph = replace(
                graph,
                outputs=[
                    old if old["shape"] else new | {"name": old["name"]} for new, old in pairs
                ],
            )
    graph = replace(graph, columns=columns or known.columns, by_row=graph.by_row or known.by_row)
    graph = with_meanings(replace(graph, classes=options.classes), facts)
    taken = ["`transform`"] * (options.transform is None and graph.takes_pictures)
    taken += ["`classes`"] * (options.classes is None and graph.classes is not None)
    last, state = facts.data and facts.data.last_weights, source.state
    if taken and last and state and last != state.weights_sample():
        reporter.warn(
            f"The model has the {' and '.join(taken)} of the training that autologging saw last, "
            "though the weights have changed since. If it was trained on other data, pass your own."
        )
    return graph


def _task(
    graph: Graph, facts: NetworkFacts, options: SaveOptions, reporter: Reporter
) -> tuple[Graph, Task, str]:
    """The graph, which may lose its pictures, the task, and its name for `model_config`."""
    told = options.model_config.get("task", "auto")
    task, is_sure = detect_task(facts, graph, told)
    if (reason := task.head.misfit(graph)) and told != "auto":
        if options.task:
            raise refuse(f"The task cannot be {told!r}, because {reason}.")
        reporter.warn(f"The task {told!r} of model_config is ignored, because {reason}.")
        return _task(graph, facts, replace(options, model_config={}), reporter)
    if reason:
        if facts.known.is_suites:
            graph = replace(graph, images={"refusal": f"{reason}."})
        task = task.with_head(tasks.for_shapes("tensors", graph))
    return graph, task, task.head.name if is_sure and task.head.name in tasks.CHOICES else "auto"


def _pad_value(network: Any) -> int | None:
    """The one `padding_idx` on which the network's embeddings agree."""
    layers = [] if network is None else network.sublayers(include_self=True)
    embeddings = [layer for layer in layers if isinstance(layer, paddle.nn.Embedding)]
    values = set(map(paddle_core.padding_index, embeddings)) - {None}
    return values.pop() if len(values) == 1 else None


def _defaults(
    task: Task, graph: Graph, source: Source, options: SaveOptions, reporter: Reporter
) -> Config:
    known, outputs = source.facts.known, task.head.outputs
    config = {
        name: setting.default for name, setting in {**task.head.settings, **task.settings}.items()
    }
    found = {"pad_value": _pad_value(source.network), **known.defaults}
    config |= {name: value for name, value in found.items() if name in config and value is not None}
    if config["output"] not in outputs:
        config["output"] = outputs[0]
    if known.gives_results and not graph.takes_pictures:
        reason = (graph.images or {}).get("refusal", "its preprocessing is not known.")
        reporter.warn(f"The model takes and gives tensors, because {reason}")
    elif known.gives_results and "results" in outputs and task.name != "segmentation":
        config["output"] = "results"
    elif known.gives_results:
        reporter.warn(
            "The model takes pictures and gives tensors, because its outputs are not classes."
        )
    config |= options.model_config
    if config["engine"] == "onnx" and not graph.onnx:  # it must serve all the same
        config["engine"] = "auto"
        if not options.export_onnx:
            reporter.warn(
                "The engine 'onnx' needs `export_onnx=True`, so this model runs on Paddle."
            )
    return config


def _write_network(
    root: Path, place: str, source: Source, options: SaveOptions, reporter: Reporter
) -> tuple[ExportResult, Task, str]:
    (folder := (root / place).absolute()).mkdir(parents=True, exist_ok=True)
    writer = NetworkWriter(source, options, folder, reporter)
    try:
        result = writer.write()
        graph, task, name = result.graph, tasks.for_shapes("tensors", result.graph), "auto"
        if graph.kind != "weights":
            graph = _described(result, source, options, reporter)
            graph, task, name = _task(graph, source.facts, options, reporter)
        result = replace(result, graph=graph)
        if options.export_onnx and onnx_graph.add(folder, result, task, writer.export, reporter):
            graph = replace(graph, onnx=place + onnx_graph.FILE)
    finally:
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
    writer.tidy(graph.kind)
    return replace(result, graph=replace(graph, pickled_model=place + PREFIX)), task, name


def write_model(
    folder: Path,
    source: Source,
    options: SaveOptions,
    reporter: Reporter,
    others: Mapping[str, Source] | None = None,
) -> ModelSpec:
    """Fill an empty folder. `others` are further networks that the task runs, by their names."""
    facts, model = source.facts, options.mlflow_model or Model()
    example, params = example_batches.without_params(options.input_example)
    example = picture_transform.example_as_tensor(
        example, source.network, facts.data or TrainingData(), options.transform
    )
    example = example_batches.without_tensors(example, source.network)
    is_refused = options.signature is False
    options = replace(
        options, input_example=example, signature=options.signature or model.signature
    )
    result, task, name = _write_network(folder, "", source, options, reporter)
    networks, imported = {PREFIX: result.graph, **facts.known.others}, set(result.imported)
    shared = SaveOptions(
        export_timeout=options.export_timeout, export_onnx=options.export_onnx, is_autologged=True
    )
    for key, other in (others or {}).items():
        further, _, _ = _write_network(
            folder, f"{FURTHER_NETWORKS}/{key}/", other, shared, reporter
        )
        networks[key], imported = further.graph, imported | set(further.imported)
    if facts.known.write_files:
        facts.known.write_files(folder)
        clean_files(folder)
    paths = [
        path for graph in networks.values() for path in folder.glob(f"{graph.pickled_model}.*")
    ]
    paths += filter(Path.exists, [folder / weights_index.INDEX, folder / weights_index.REST])
    files = {path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(paths)}
    defaults = _defaults(task, result.graph, source, options, reporter) | {"task": name}
    spec = ModelSpec(networks, task, defaults, files, paddle.__version__)

    stored = inputs.named(example, spec.graph.inputs)
    if options.keeps_batch and result.sample:
        stored = (
            result.sample.as_model_input() if facts.known.example is None else facts.known.example
        )
    mlflow_models.save_example(model, (stored, params) if params else stored, folder)
    is_known = (
        example is not None or facts.batch or facts.known.graph.inputs or spec.graph.takes_pictures
    )
    model.signature = options.signature
    if not (model.signature or is_refused) and (is_known or options.is_autologged):
        model.signature = signatures.signature_of(spec, example, params)
    if options.metadata is not None:
        model.metadata = options.metadata
    write_package(folder, spec, model, options, imported, reporter.warn)
    return spec
