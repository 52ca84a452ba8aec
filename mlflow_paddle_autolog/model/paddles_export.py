"""Has Paddle export what cannot be a pickle, in its own way: loaded graphs, functions, nested
specs, and graphs that `jit.save`'s options are meant to change.
"""

import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any

import paddle
from mlflow.exceptions import MlflowException

from ..export import jobs
from ..export.answers import DRAWS, Answers, is_among, is_steady
from ..export.copying import copies
from ..export.messages import BadCopy, InputRefused, NetworkCopy
from ..export.process import Export
from ..export.sample import Sample
from ..serving import inputs
from ..serving.engines import Kernels
from ..serving.graphs import Graph, graph_inputs
from ..serving.pickles import CAUSES
from ..serving.tasks.instances import Instances
from ..upstream import paddle_graphs, paddle_static, pasted_masks
from ..upstream.paddle_graph_files import is_cut_off
from ..upstream.paddle_static import Declaration
from ..workers.process import WorkerLost
from . import example_batches
from .facts import GraphFiles
from .live import LiveNetwork, NotRunnable
from .state import Diverged


@dataclass(frozen=True)
class ExportResult:
    """What a model's folder holds of one network."""

    graph: Graph
    sample: Sample | None = None
    imported: Collection[str] = ()  # the packages that a pickle needs
    checked_copy: NetworkCopy | None = None  # that the graph or the pickle was compared with
    answers: Answers | None = None  # the network's, which the finished model must give


def take_over(files: GraphFiles, kind: str, prefix: Path, export: Export) -> ExportResult:
    """`kind` is what its outputs mean."""
    if is_cut_off(files.weights):  # Paddle would fill the last weight with whatever is in memory
        raise MlflowException(f"The file {files.weights.name} is cut off.")
    copy = shutil.copyfile(files.graph, prefix.with_suffix(files.graph.suffix))
    shutil.copyfile(files.weights, prefix.with_suffix(".pdiparams"))
    graph, has_diverged = export.call(jobs.describe_graph, prefix)
    if kind == Instances.name and len(graph.outputs) == 3:
        export.call(pasted_masks.add_small_masks, copy)
        graph, _ = export.call(jobs.describe_graph, prefix)
    if has_diverged:
        raise Diverged("a weight of its graph")
    return ExportResult(graph)


class NoGraph(MlflowException):
    """The exporter was lost before it had written one."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Cannot export the network: {reason}.")
        self.reason = reason


def is_function(source: Any) -> bool:
    return paddle_static.is_static_function(source) or isinstance(source, FunctionType)


def network_of(source: Any) -> Any:
    """The layer that holds the weights of a layer or a function. None if there is none."""
    if paddle_static.is_static_function(source):
        return paddle_static.layer_of(source)
    return None if is_function(source) else source


def _static_functions(source: Any) -> dict[str, Any]:
    if is_function(source):
        return {"forward": source} if paddle_static.is_static_function(source) else {}
    found = paddle_static.static_functions(source).items()
    return {name: paddle_static.bound_to(source, function) for name, function in found}


def _for_another_process(source: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(given)
    if paddle_graphs.is_loaded_graph(source) and "input_spec" not in options:
        options["input_spec"] = list(map(jobs.input_spec, graph_inputs(source)))
    if options.get("output_spec") is not None:
        forward = _static_functions(source).get("forward")
        options["output_spec"] = paddle_static.output_positions(forward, options["output_spec"])
    return {name: value for name, value in options.items() if value is not None}


def _taking_tensors(function: Any, declared: Any, names: list[str]) -> Callable[..., Any]:
    """It takes a graph's inputs, and puts them where `declared` has specs, beside its constants."""

    def call(*tensors: Any) -> Any:
        given, parts = (
            dict(zip(names, tensors, strict=True)),
            paddle.utils.flatten(declared or tensors),
        )
        named = {id(p): given.pop(p.name) for p in parts if getattr(p, "name", None) in given}
        others = iter(given.values())
        filled = [
            named[id(p)] if id(p) in named else next(others) if hasattr(p, "shape") else p
            for p in parts
        ]
        return function(*paddle.utils.pack_sequence_as(declared or tensors, filled))

    return call


def _dynamic(source: Any, name: str = "forward") -> Any:
    if not is_function(source):
        return source if name == "forward" else lambda *given: getattr(source, name)(*given)
    is_static = paddle_static.is_static_function(source)
    return paddle_static.dynamic_function(source) if is_static else source


def _differs(
    prefix: Path,
    function: Any,
    declared: Any,
    example: Sample | None,
    live: LiveNetwork,
    export: Export,
) -> bool:
    """Whether a graph gives something that its function does not. False if either does not run."""
    kernels: Kernels = "same" if live.kernels == "twin" else live.kernels
    try:
        graph, _ = export.call(jobs.describe_graph, prefix)
        candidates = [example] * bool(example) + example_batches.made_up(graph.inputs)
        asked = export.call(jobs.answers_of_graph, prefix, candidates)
        call = _taking_tensors(function, declared, graph.input_names)
        [given] = live.answers(export, asked.sample, 1, call)
        if is_among(asked.outputs, given, kernels):
            return False
        others = live.answers(export, asked.sample, DRAWS, call)
    except (MlflowException, WorkerLost, InputRefused, BadCopy, NotRunnable):
        return False
    return is_steady(others, live.kernels)  # or it draws random numbers


def _described(prefix: Path, example: Any, export: Export) -> ExportResult:
    graph, _ = export.call(jobs.describe_graph, prefix)
    sample = None
    if example is not None:
        with suppress(MlflowException, WorkerLost, RuntimeError, ValueError):
            columns = example_batches.column_names(example, graph.inputs)
            request = example_batches.as_request(example, graph.inputs)
            parts = inputs.split(request, graph.input_names, columns)
            arrays = [inputs.conform(*pair) for pair in zip(parts, graph.inputs, strict=True)]
            if not any(-1 in spec["shape"][1:] for spec in graph.inputs):  # or one run tells little
                graph = replace(graph, outputs=export.call(jobs.run_graph, prefix, arrays))
            sample = example_batches.fitting(graph.inputs, arrays)
    return ExportResult(graph, sample)


def write_graph(
    source: Any,
    prefix: Path,
    options: Mapping[str, Any],
    example: Any,
    live: LiveNetwork,
    export: Export,
) -> ExportResult:
    """Export `source`, whose weights lie at `prefix` already. Paddle's errors are raised."""
    declarations = {name: Declaration.of(each) for name, each in _static_functions(source).items()}
    options = _for_another_process(source, options)
    arguments = declarations, options
    copy = copies.write_pickle(source, network_of(source), prefix, widen=False, arguments=arguments)
    specs = {name: each.input_spec for name, each in declarations.items() if not each.is_property}
    specs["forward"] = options.get("input_spec") or specs.get("forward")

    def is_right(result: ExportResult) -> bool:
        for name, declared in () if paddle_graphs.is_loaded_graph(source) else specs.items():
            other = prefix.with_name(f"{prefix.name}.{name}")
            at, sample = (prefix, result.sample) if name == "forward" else (other, None)
            if _differs(at, _dynamic(source, name), declared, sample, live, export):
                return False
        return True

    try:
        export.call(jobs.export_as_it_is, copy)
        if is_right(result := _described(prefix, example, export)):
            return result
        if not live.can_be_traced:
            raise BadCopy(f"its copy answers otherwise than it does. {CAUSES[:-1]}")
        live.in_fork(export, jobs.save_as_it_is, _dynamic(source), prefix, *arguments)
        if is_right(result := _described(prefix, example, export)):
            return result
        raise BadCopy("the graph that paddle.jit.save makes of it answers otherwise than it does")
    except WorkerLost as error:
        raise NoGraph(str(error)) from None
    except BadCopy as error:
        raise MlflowException(f"Cannot export the network: {error}.") from None
