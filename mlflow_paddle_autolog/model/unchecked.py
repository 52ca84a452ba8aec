"""Has Paddle export what cannot be compared with a live network: loaded graphs, functions, nested
specs, and graphs that `jit.save`'s options are meant to change.
"""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from mlflow.exceptions import MlflowException

from ..export import jobs
from ..export.copying import copies
from ..export.messages import BadCopy, NetworkCopy
from ..export.process import Export
from ..export.sample import Sample
from ..internals import paddle_graphs, paddle_static
from ..internals.paddle_static import Declaration
from ..serving import inputs
from ..serving.graphs import Graph, graph_inputs
from ..workers.process import WorkerLost
from . import example_batches
from .state import Diverged


@dataclass(frozen=True)
class ExportResult:
    """What a model's folder holds of one network."""

    graph: Graph
    sample: Sample | None = None
    imported: Collection[str] = ()  # the packages that a pickle needs
    checked_copy: NetworkCopy | None = None  # that the graph was compared with


class GraphFiles(NamedTuple):
    """A graph that a front end has exported."""

    graph: Path
    weights: Path

    def take_over(self, prefix: Path, export: Export) -> ExportResult:
        shutil.copyfile(self.graph, prefix.with_suffix(self.graph.suffix))
        shutil.copyfile(self.weights, prefix.with_suffix(".pdiparams"))
        graph, has_diverged = export.call(jobs.describe_graph, prefix)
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


def write_graph(
    source: Any, prefix: Path, options: Mapping[str, Any], example: Any, export: Export
) -> ExportResult:
    """Export `source`, whose weights lie at `prefix` already. Paddle's errors are raised."""
    declarations = {name: Declaration.of(each) for name, each in _static_functions(source).items()}
    arguments = declarations, _for_another_process(source, options)
    copy = copies.write_pickle(source, network_of(source), prefix, widen=False, arguments=arguments)
    try:
        export.call(jobs.export_as_it_is, copy)
        graph, _ = export.call(jobs.describe_graph, prefix)
    except WorkerLost as error:
        raise NoGraph(str(error)) from None
    except BadCopy as error:
        raise MlflowException(f"Cannot export the network: {error}.") from None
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
