"""Decides what a written network means: its pictures, classes, task, defaults and signature."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import paddle
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType, Array

from ..faults import Reporter
from ..serving import inputs, tasks
from ..serving.config import AS_CONFIGURED, Config
from ..serving.errors import refuse
from ..serving.graphs import Graph, Spec
from ..serving.spec import ModelSpec
from ..serving.tasks.base import Task
from ..serving.tasks.embedding import needs_pooling
from ..serving.text.running import fixed_width
from ..upstream import paddle_core
from . import example_batches, picture_transform
from .facts import NetworkFacts
from .network_writer import Source
from .paddles_export import ExportResult
from .save_options import SaveOptions
from .task_detection import detect_task, fits_scores, task_of_loss, with_meanings
from .training_data import TrainingData

# Past this, a line for each column makes MLmodel slow to read.
_MOST_COLUMNS = 1000


def _with_pictures(
    result: ExportResult, facts: NetworkFacts, options: SaveOptions, reporter: Reporter
) -> Graph:
    graph, known, data = result.graph, facts.known.graph, facts.data or TrainingData()
    real = result.sample if facts.batch or options.input_example is not None else None
    if options.transform is None and data.dataset is None and known.images:
        images, real = picture_transform.fitted(facts.known, graph), None
    else:
        images = picture_transform.describe_images(graph.inputs, data, options.transform, reporter)
    graph = replace(graph, images=images)
    if real or graph.takes_pictures:
        return replace(graph, largest_value=picture_transform.largest_value(graph, real))
    return replace(graph, largest_value=known.largest_value)


def _as_saved_before(graph: Graph, known: Graph) -> Graph:
    """A loaded graph has lost its nesting, and the names of its outputs."""
    if known.input_names == graph.input_names:
        graph = replace(graph, inputs=known.inputs)
    if len(known.outputs) != len(graph.outputs):
        return graph
    pairs = zip(graph.outputs, known.outputs, strict=True)
    outputs = [old if old["shape"] else new | {"name": old["name"]} for new, old in pairs]
    return replace(graph, outputs=outputs)


def _trained_columns(facts: NetworkFacts, graph: Graph) -> list[str] | None:
    names = facts.data.find_columns() if facts.data else None
    fits = names and [spec["shape"] for spec in graph.inputs] == [[-1, len(names)]]
    return names if fits and "path" not in graph.inputs[0] else None


def graph_of(
    result: ExportResult, source: Source, options: SaveOptions, reporter: Reporter
) -> Graph:
    """The exported graph, with what the user, training and the front end know of it."""
    facts, known = source.facts, source.facts.known.graph
    graph = _with_pictures(result, facts, options, reporter)
    columns = example_batches.column_names(options.input_example, graph.inputs)
    columns = columns or _trained_columns(facts, graph) or known.columns
    if options.classes and not fits_scores(options.classes, graph):
        raise refuse(
            f"`classes` has {len(options.classes)} names, and the network's output has the shape "
            f"{['batch', *graph.scores['shape'][1:]]}."
        )
    if known.inputs and result.checked_copy is None and graph.kind == "graph":
        graph = _as_saved_before(graph, known)
    by_row = graph.by_row or (known.by_row and (graph.takes_pictures or bool(known.inputs)))
    unplaced = (facts.data and facts.data.table_columns) or known.unplaced_columns
    graph = replace(graph, unplaced_columns=None if columns else unplaced or None)
    graph = replace(graph, columns=columns, by_row=by_row, classes=options.classes)
    graph = with_meanings(graph, facts)
    taken = ["`transform`"] * (options.transform is None and graph.takes_pictures)
    taken += ["`classes`"] * (options.classes is None and graph.classes is not None)
    last, state = facts.data and facts.data.last_weights, source.state
    if task_of_loss(facts.loss) in ("multilabel", "regression") and not (state and state.model):
        taken += ["`task`"] * ("task" not in options.model_config)
    if taken and last and state and last != state.weights_sample():
        reporter.warn(
            f"The model has the {' and '.join(taken)} of the training that autologging saw last, "
            "though the weights have changed since. If it was trained on other data, pass your own."
        )
    return graph


def task_of(
    graph: Graph, facts: NetworkFacts, options: SaveOptions, reporter: Reporter
) -> tuple[Graph, Task, str]:
    """The graph, which may lose its pictures, the task, and its name for `model_config`."""
    told = options.model_config.get("task", "auto")
    task, is_sure = detect_task(facts, graph, told)
    if task.needs_text and task is not task.head and (reason := task.misfit(graph)):
        if options.tokenizer is not None:
            raise refuse(f"The model cannot take text, because {reason}.")
        reporter.warn(f"The model takes token ids and no text, because {reason}.")
        task = task.head
    lacks_text = task.head.needs_text and task is task.head
    reason = task.head.misfit(graph) or ("it has no `tokenizer`" if lacks_text else None)
    if reason and told != "auto":
        if options.task:
            raise refuse(f"The task cannot be {told!r}, because {reason}.")
        reporter.warn(f"The task {told!r} of model_config is ignored, because {reason}.")
        return task_of(graph, facts, replace(options, model_config={}), reporter)
    if reason:
        if facts.known.is_suites:
            graph = replace(graph, images={"refusal": f"{reason}."})
        task = task.with_head(tasks.for_shapes("tensors", graph))
    return graph, task, task.head.name if is_sure and task.head.name in tasks.CHOICES else "auto"


def _pad_value(network: paddle.nn.Layer) -> int | None:
    """The one `padding_idx` on which the network's embeddings agree."""
    layers = [] if network is None else network.sublayers(include_self=True)
    embeddings = [layer for layer in layers if isinstance(layer, paddle.nn.Embedding)]
    values = set(map(paddle_core.padding_index, embeddings)) - {None}
    return values.pop() if len(values) == 1 else None


def _has_met_missing_values(result: ExportResult, source: Source, options: SaveOptions) -> bool:
    facts, given = source.facts, [*result.sample.arrays] if result.sample else []
    with suppress(MlflowException):  # the sample has only its first rows
        graph, example = result.graph, options.input_example
        request = example_batches.as_request(example, graph.inputs)
        given += [] if example is None else inputs.split(request, graph.input_names, graph.columns)
    given = [*given, *(facts.batch.arrays if facts.batch else ())]
    return facts.has_missing_values or any(map(inputs.has_missing, given))


def defaults_of(
    task: Task, result: ExportResult, source: Source, options: SaveOptions, reporter: Reporter
) -> Config:
    """The model's `model_config`: the task's own, then the front end's, then the user's."""
    graph = result.graph
    known, outputs, warn = source.facts.known, task.head.outputs, reporter.warn
    config = {name: each.default for name, each in {**task.head.settings, **task.settings}.items()}
    found = {"pad_value": _pad_value(source.network), **known.defaults}
    if task.needs_text and (width := fixed_width(graph.inputs)):
        found["max_length"] = min(found.get("max_length") or width, width)
    if task.needs_text and needs_pooling(graph):
        found = {"pooling": "mean", "normalize": True} | {
            k: v for k, v in found.items() if v is not None
        }
    if task.head.needs_text and options.model_config.get("task") == task.head.name:
        found["output"] = task.head.outputs[-1]  # or else `forward`'s, as for any Trainer's model
    if _has_met_missing_values(result, source, options):
        found["allow_missing"] = True
    config |= {name: value for name, value in found.items() if name in config and value is not None}
    if config["output"] not in outputs:
        config["output"] = outputs[0]
    is_told = task.name != "segmentation" or known.kind == task.name  # any map looks like one
    if known.gives_results and not graph.takes_pictures:
        reason = (graph.images or {}).get("refusal", "its preprocessing is not known.")
        warn(f"The model takes and gives tensors, because {reason}")
    elif known.gives_results and "results" in outputs and is_told:
        config["output"] = "results"
    elif known.gives_results:
        warn("The model takes pictures and gives tensors, because its outputs are not classes.")
    if (asked := options.model_config.get("output", outputs[0])) not in outputs:
        warn(f"The output {asked!r} of model_config is ignored: the task is {task.head.name}.")
    config |= {k: v for k, v in options.model_config.items() if k != "output" or v in outputs}
    if config["engine"] == "onnx" and not graph.onnx:  # it must serve all the same
        config["engine"] = "auto"
        if not options.export_onnx:
            warn("The engine 'onnx' needs `export_onnx=True`, so this model runs on Paddle.")
    return config


def _tensors(specs: list[Spec]) -> Schema:
    names = [spec["name"] if specs[1:] or "path" in spec else None for spec in specs]
    pairs = zip(specs, names, strict=True)
    return Schema([TensorSpec(np.dtype(s["dtype"]), s["shape"], name) for s, name in pairs])


def _width(specs: list[Spec]) -> int:
    """The number of columns, if they are one table of a size that can be listed."""
    shape = specs[0]["shape"] if len(specs) == 1 and "path" not in specs[0] else []
    return shape[1] if len(shape) == 2 and 0 < shape[1] <= _MOST_COLUMNS else 0


def _raw_outputs(specs: list[Spec], as_stock: bool) -> Schema:
    if not specs:
        return Schema([ColSpec(AnyType())])  # Unity Catalog and MLServer want outputs
    if specs[1:] or len(shape := specs[0]["shape"]) > 2:
        return _tensors(specs)
    kind = DataType.from_numpy_type(np.dtype(specs[0]["dtype"])) or DataType.double
    if set(shape[1:]) <= {1}:
        return Schema([ColSpec(kind, 0 if as_stock else None)])
    if as_stock and _width(specs):  # as text, since MLServer takes no other name than 0
        return Schema([ColSpec(kind, str(at)) for at in range(shape[1])])
    return Schema([ColSpec(Array(kind))])  # of the ways to describe a row, `spark_udf` takes this


def signature_of(spec: ModelSpec, example: Any, params: Any) -> ModelSignature | None:
    """With the user's `example`, and the `params` beside it, it keeps close to stock's."""
    graph, task, config = spec.graph, spec.task, spec.defaults
    if (inputs := task.input_schema(graph)) is None:
        if not graph.inputs or any(each["shape"] is None for each in graph.inputs):
            return None
        inputs, is_table = _tensors(graph.inputs), example is None or type(example) is pd.DataFrame
        if is_table and _width(graph.inputs) and "float" in graph.inputs[0]["dtype"]:
            # MLflow serves CSV, and Spark passes separate columns, only to a model with columns.
            inputs = Schema([ColSpec(DataType.double)] * _width(graph.inputs))
    outputs = (
        task.head.output_schema(graph, config) if config["output"] in task.head.outputs else None
    )
    listed = infer_signature(params=params).params if params else None
    if not listed and (example is None or graph.classes or graph.takes_pictures):
        # `spark_udf` passes on only the params that a signature lists.
        listed = ParamSchema([ParamSpec("output", DataType.string, AS_CONFIGURED)])
    return ModelSignature(
        inputs, outputs or _raw_outputs(graph.outputs, example is not None), listed
    )
