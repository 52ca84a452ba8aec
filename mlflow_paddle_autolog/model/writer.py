"""`write_model`, the one way in which a model comes to be."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import paddle
from mlflow.models import Model

from ..export import served
from ..export.answers import DRAWS, are_alike, is_steady
from ..export.messages import SCRATCH
from ..export.process import Export
from ..faults import Reporter
from ..gate import clean_files
from ..serving import tasks
from ..serving.engines import Arrays, agree
from ..serving.errors import refuse
from ..serving.graphs import PREFIX, Graph, short_reason
from ..serving.pickles import CAUSES
from ..serving.spec import ModelSpec
from ..serving.tasks.base import Task
from ..signals.interruptions import is_interruption
from ..upstream import mlflow_models
from ..upstream.language_suites import generative_class
from ..workers.process import WorkerLost
from . import (
    decisions,
    example_batches,
    onnx_graph,
    picture_transform,
    pretrained,
    requirements,
    weights_index,
)
from .live import LiveNetwork, NotRunnable, can_fork
from .model_folder import write_package
from .network_writer import NetworkWriter, Source
from .paddles_export import ExportResult
from .save_options import SaveOptions


def _served_answers(
    export: Export, folder: Path, engine: str, result: ExportResult, count: int
) -> list[Arrays]:
    copy = result.checked_copy if result.graph.kind == "pickle" else None
    arguments: tuple[Any, ...] = folder, engine, result.answers, count
    # A child has MLflow imported already. But in it, a pickle would find all that this process has.
    if copy is None and can_fork():
        with suppress(WorkerLost):
            return export.call_forked(partial(served.answers, *arguments), in_any_child=True)
    return export.call(served.answers_in_exporter, copy, *arguments)


def fault_of(folder: Path, result: ExportResult, live: LiveNetwork, export: Export) -> str | None:
    """What is wrong with the model, in words that follow "since"."""
    if (asked := result.answers) is None:
        return None
    export.renew()
    form = "pickle" if result.graph.kind == "pickle" else "graph"
    try:
        for engine in ["plain", "onnx"] if result.graph.onnx else ["plain"]:
            ask = partial(_served_answers, export, folder.absolute(), engine, result)
            if agree(ask(1)[0], asked.outputs, "other"):
                continue
            drawn = live.draws(export, asked.sample)
            if form == "pickle":
                is_right = are_alike(ask(DRAWS), drawn, live.kernels)
            else:  # a graph draws in its own way
                is_random = not is_steady(drawn, "other")
                is_right = is_random or any(
                    agree(one, asked.outputs, "other") or agree(one, drawn[0], "other")
                    for one in ask(DRAWS)
                )
            if not is_right:
                return f"its {form} answers otherwise than it does. {CAUSES}"
    except (WorkerLost, NotRunnable):
        pass  # that says nothing against a model whose parts have passed their own checks
    except Exception as error:
        if is_interruption(error):
            raise
        is_unlike = CAUSES in str(error)
        fault = f"answers otherwise than it does. {CAUSES}" if is_unlike else "does not serve"
        return f"its {form} {fault}" + f" ({short_reason(error)})." * (not is_unlike)
    finally:
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
    return None


def _write_network(
    root: Path,
    place: str,
    source: Source,
    options: SaveOptions,
    reporter: Reporter,
    closing: ExitStack,
    fault: str | None = None,
) -> tuple[NetworkWriter, ExportResult, Task, str]:
    (folder := (root / place).absolute()).mkdir(parents=True, exist_ok=True)
    writer = NetworkWriter(source, options, folder, reporter)
    closing.callback(writer.export.close)
    try:
        result = writer.write(fault)
        graph, task, name = result.graph, tasks.for_shapes("tensors", result.graph), "auto"
        if graph.kind != "weights":
            graph = decisions.graph_of(result, source, options, reporter)
            graph, task, name = decisions.task_of(graph, source.facts, options, reporter)
        result = replace(result, graph=graph)
        if onnx_graph.take_over(source.what, folder) or (
            options.export_onnx and onnx_graph.add(folder, result, task, writer.export, reporter)
        ):
            graph = replace(graph, onnx=place + onnx_graph.FILE)
    finally:
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
    writer.tidy(graph.kind)
    return writer, replace(result, graph=replace(graph, pickled_model=place + PREFIX)), task, name


def _sizes(folder: Path, graphs: Iterable[Graph]) -> dict[str, int]:
    paths = [path for graph in graphs for path in folder.glob(f"{graph.pickled_model}.*")]
    paths += filter(Path.exists, [folder / weights_index.INDEX, folder / weights_index.REST])
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(paths)}


def _write(
    folder: Path,
    source: Source,
    options: SaveOptions,
    reporter: Reporter,
    others: Mapping[str, Source],
    closing: ExitStack,
    fault: str | None = None,
) -> tuple[ModelSpec, str | None]:
    """Returns the fault that the finished model shows. Given one, it writes only the weights."""
    facts, model = source.facts, options.mlflow_model or Model()
    signature, is_refused = options.signature or model.signature, options.signature is False
    example, params = example_batches.without_params(options.input_example)
    if pictures := picture_transform.pictures_in(example, facts, options.transform):
        example = picture_transform.as_tensor(pictures, source.network, facts, options.transform)
    example = example_batches.without_tensors(example, source.network)
    batch = None if example_batches.is_for_task(example, facts.known.task) else example
    if pretrained.may_take_text(facts, options.tokenizer, example):
        from . import text_task

        facts, batch, example = text_task.write(
            folder, source, replace(options, signature=signature), example, reporter
        )
        source = replace(source, facts=facts)
    known = facts.known
    # A loaded page reader that served without Paddle goes on doing so.
    stays_on_onnx = known.others and known.graph.onnx and not requirements.obstacle_to_onnx()
    options = replace(
        options,
        input_example=batch,
        signature=signature,
        export_onnx=options.export_onnx or bool(stays_on_onnx),
        metadata={**known.metadata, **(options.metadata or {})} or options.metadata,
    )

    writer, result, task, name = _write_network(
        folder, "", source, options, reporter, closing, fault
    )
    notices = [writer.notice]
    networks, imported = {PREFIX: result.graph, **known.others}, set(result.imported)
    shared = SaveOptions(
        export_timeout=options.export_timeout, export_onnx=options.export_onnx, is_autologged=True
    )
    for key, other in others.items():
        done, further, _, _ = _write_network(
            folder, f"networks/{key}/", other, shared, reporter, closing
        )
        notices.append(done.notice)
        networks[key], imported = further.graph, imported | set(further.imported)
    if known.write_files:
        known.write_files(folder)
        clean_files(folder)
    for key, graph in known.others.items() if options.export_onnx else ():
        place, plain = Path(graph.pickled_model).parent, tasks.for_shapes("tensors", graph)
        given = (folder / place).absolute(), ExportResult(graph), plain, writer.export, reporter
        if not graph.onnx and onnx_graph.add(*given):
            networks[key] = replace(graph, onnx=(place / onnx_graph.FILE).as_posix())
    defaults = decisions.defaults_of(task, result, source, options, reporter) | {"task": name}
    spec = ModelSpec(
        networks, task, defaults, _sizes(folder, networks.values()), paddle.__version__
    )

    stored = example_batches.as_request(example, spec.graph.inputs)
    is_for_tensors = signature and signature.inputs and signature.inputs.is_tensor_spec()
    if pictures and spec.graph.takes_pictures and not is_for_tensors:
        stored = picture_transform.as_table(pictures, spec.graph)
    if options.keeps_batch and result.sample:
        stored = result.sample.as_model_input() if known.example is None else known.example
    mlflow_models.save_example(model, (stored, params) if params else stored, folder)
    is_seen = example is not None or facts.batch or known.graph.inputs or spec.graph.takes_pictures
    if not (signature or is_refused) and (is_seen or options.is_autologged):
        signature = decisions.signature_of(spec, example, params)
    model.signature = signature
    write_package(folder, spec, model, options, imported, reporter.warn)
    fault = fault_of(folder, result, writer.live, writer.export)
    for notice in () if fault else filter(None, notices):
        reporter.warn(notice)
    return spec, fault


def _empty(folder: Path, options: SaveOptions) -> None:
    for path in list(folder.iterdir()):
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    if options.mlflow_model:
        options.mlflow_model.flavors.clear()


def is_language_model(source: Source, options: SaveOptions) -> bool:
    """Whether it is to be stored as its suite does. A task or `input_spec` asks for a graph."""
    if isinstance(source.what, Path):
        return True
    task = tasks.BY_NAME.get(options.model_config.get("task", "auto"))
    wants_graph = (task and not task.generates) or options.for_paddle
    is_layer = isinstance(source.what, paddle.nn.Layer)
    return is_layer and not wants_graph and bool(generative_class(source.network))


def _write_language_model(
    folder: Path, source: Source, options: SaveOptions, reporter: Reporter
) -> ModelSpec | None:
    """None if it has to be traced after all."""
    from .language import sources, writer
    from .language.layouts import Unfit

    what, base = source.what, options.model_config.get("base_model")
    state = None if isinstance(what, Path) else source.state
    try:
        if wish := "export_onnx" if options.export_onnx else "training" * options.training:
            raise Unfit(f"`{wish}` needs a graph")
        model = (
            sources.of_network(state, source.weights, base)
            if state
            else sources.of_folder(what, base)
        )
        return writer.write(folder, what, model, source.facts, options, reporter)
    except Unfit as error:
        if state is None or state.is_split() or options.task:
            name = str(what) if state is None else "The network"
            raise refuse(f"{name} cannot be stored as a language model, because {error}.") from None
        say = reporter.inform if wish else reporter.warn
        say(f"The model gives logits and no replies, because {error}.")
    _empty(folder, options)
    return None


def write_model(
    folder: Path,
    source: Source,
    options: SaveOptions,
    reporter: Reporter,
    others: Mapping[str, Source] | None = None,
) -> ModelSpec:
    """Fill an empty folder. `others` are further networks that the task runs, by their names."""
    if is_language_model(source, options) and (
        stored := _write_language_model(folder, source, options, reporter)
    ):
        return stored
    with ExitStack() as closing:
        spec, fault = _write(folder, source, options, reporter, others or {}, closing)
        if fault is None:
            return spec
        _empty(folder, options)
        return _write(folder, source, options, reporter, {}, closing, fault)[0]
