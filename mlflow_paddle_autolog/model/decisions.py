"""Decides what a written network means: its pictures, its classes, its task and its defaults."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import paddle
from mlflow.exceptions import MlflowException

from ..faults import Reporter
from ..internals import paddle_core
from ..serving import inputs, missing_values, tasks
from ..serving.config import Config
from ..serving.errors import refuse
from ..serving.graphs import Graph
from ..serving.tasks.base import Task
from . import example_batches, picture_transform
from .facts import NetworkFacts
from .network_writer import Source
from .paddles_export import ExportResult
from .save_options import SaveOptions
from .task_detection import detect_task, fits_scores, task_of_loss, with_meanings
from .training_data import TrainingData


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
    if (reason := task.head.misfit(graph)) and told != "auto":
        if options.task:
            raise refuse(f"The task cannot be {told!r}, because {reason}.")
        reporter.warn(f"The task {told!r} of model_config is ignored, because {reason}.")
        return task_of(graph, facts, replace(options, model_config={}), reporter)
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


def _has_met_missing_values(result: ExportResult, source: Source, options: SaveOptions) -> bool:
    facts, given = source.facts, [*result.sample.arrays] if result.sample else []
    with suppress(MlflowException):  # the sample has only its first rows
        graph, example = result.graph, options.input_example
        request = example_batches.as_request(example, graph.inputs)
        given += [] if example is None else inputs.split(request, graph.input_names, graph.columns)
    given = [*given, *(facts.batch.arrays if facts.batch else ())]
    return facts.has_missing_values or any(map(missing_values.has_any, given))


def defaults_of(
    task: Task, result: ExportResult, source: Source, options: SaveOptions, reporter: Reporter
) -> Config:
    """The model's `model_config`: the task's own, then the front end's, then the user's."""
    graph = result.graph
    known, outputs, warn = source.facts.known, task.head.outputs, reporter.warn
    config = {name: each.default for name, each in {**task.head.settings, **task.settings}.items()}
    found = {"pad_value": _pad_value(source.network), **known.defaults}
    if _has_met_missing_values(result, source, options):
        found["allow_missing"] = True
    config |= {name: value for name, value in found.items() if name in config and value is not None}
    if config["output"] not in outputs:
        config["output"] = outputs[0]
    if known.gives_results and not graph.takes_pictures:
        reason = (graph.images or {}).get("refusal", "its preprocessing is not known.")
        warn(f"The model takes and gives tensors, because {reason}")
    elif known.gives_results and "results" in outputs and task.name != "segmentation":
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
