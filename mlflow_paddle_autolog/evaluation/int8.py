"""Makes an int8 graph of a float one, with ONNX Runtime's tools."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..serving.onnx_engine import CPU, import_runtime

_WITH_WEIGHTS = ("Conv", "Gemm", "MatMul")
_BETWEEN = ("Add", "Relu", "Clip", "MaxPool")  # left in float, they would cost two conversions
_OF_TOKENS = ("MatMul", "Gemm", "LSTM", "Gather")
# Seven bits for the weights, or a CPU without VNNI would overflow its sums.
_SETTINGS = {"per_channel": True, "reduce_range": True}


class _Samples:
    def __init__(self, files: Sequence[Path], names: set[str]) -> None:
        self._files, self._names = iter(files), names

    def get_next(self) -> Mapping[str, np.ndarray] | None:
        if (path := next(self._files, None)) is None:
            return None
        with np.load(path) as arrays:
            return {name: arrays[name] for name in self._names}


@contextmanager
def _quietly() -> Iterator[None]:
    """The tools log to the root logger, which would then get a handler."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def _fold(runtime: Any, source: Path, target: Path) -> None:
    """Folds batch norms and constants. The tools' own step for that prints pages of warnings."""
    options = runtime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    runtime.InferenceSession(str(source), options, [CPU])


def _have_weights(graph: Any, kinds: Sequence[str]) -> list[Any]:
    weights = {each.name for each in graph.initializer if each.data_type == each.FLOAT}
    nodes = (node for node in graph.node if node.op_type in kinds)
    return [node for node in nodes if node.input[node.op_type != "Gather"] in weights]


def _before(graph: Any, nodes: Sequence[Any]) -> set[str]:
    """The names of all nodes that these depend on."""
    makers = {name: node for node in graph.node for name in node.output}
    found, waiting = set(), [name for node in nodes for name in node.input]
    while waiting:
        if (node := makers.pop(waiting.pop(), None)) is not None:
            found.add(node.name)
            waiting += node.input
    return found


def _calibrated_nodes(graph: Any) -> list[str]:
    """The last convolutions, and all that follows them, stay in float: they give the answer."""
    layers = _have_weights(graph, _WITH_WEIGHTS)
    inner = _before(graph, layers)
    of_pictures = _before(graph, [node for node in layers if node.op_type == "Conv"])
    chosen = [node.name for node in layers if node.name in inner or node.op_type != "Conv"]
    between = [n.name for n in graph.node if n.op_type in _BETWEEN and n.name in of_pictures]
    return chosen + between if chosen else [node.name for node in layers]


def write(source: Path, target: Path, samples: Sequence[Path] | None) -> bool:
    """False if it has no layer to shrink. Without samples, each call finds its own ranges."""
    runtime = import_runtime()
    import onnx
    from onnxruntime import quantization as tools

    with _quietly():
        _fold(runtime, source, target)
        tools.quant_pre_process(target, target, skip_optimization=True, skip_symbolic_shape=True)
        graph = (model := onnx.load(str(target))).graph
        for at, node in enumerate(graph.node):
            node.name = f"{node.op_type}_{at}"
        if samples is None:
            nodes = [node.name for node in _have_weights(graph, _OF_TOKENS)]
        else:
            nodes = _calibrated_nodes(graph)
        if nodes and samples is None:
            tools.quantize_dynamic(model, target, nodes_to_quantize=nodes, **_SETTINGS)
        elif nodes and samples:
            tools.quantize_static(
                *(model, target, _Samples(samples, {each.name for each in graph.input})),
                nodes_to_quantize=nodes,
                op_types_to_quantize=[*_WITH_WEIGHTS, *_BETWEEN],
                activation_type=tools.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
                **_SETTINGS,
            )
    return bool(nodes)
