"""Chooses the engine for a model, and opens it."""

import logging
import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import pickles
from .config import Config, thread_count
from .engines import Engine
from .errors import EngineError, mlflow_error, refuse
from .graphs import (
    GRAPH_FILES,
    Graph,
    dynamic_mode,
    graph_file,
    graph_inputs,
    has_operator,
    open_graph,
)
from .onnx_engine import OnnxEngine
from .paddle_engines import CheckedEngine, InferenceEngine, PlainEngine
from .pickles import open_pickle
from .snapshot import Snapshot

_WIDE_LAYER = 512


def prefers_onnx(graph: Graph, config: Config) -> bool:
    return graph.onnx is not None and config["engine"] in ("auto", "onnx")


def uses_onnx(graph: Graph, config: Config) -> bool:
    if not prefers_onnx(graph, config):
        if config["engine"] == "onnx":
            raise refuse("This model has no ONNX graph. Save it with `export_onnx=True`.")
        if graph.kind == "onnx":
            raise refuse(f"This model has only an ONNX graph, and no engine {config['engine']!r}.")
        if graph.onnx and not find_spec("paddle"):
            raise refuse(f"The engine {config['engine']!r} needs Paddle, which is not installed.")
        return False
    if find_spec("onnxruntime"):
        return True
    missing = "This model runs on ONNX Runtime, which is not installed (pip install onnxruntime)."
    if "onnx" in (config["engine"], graph.kind) or not find_spec("paddle"):
        raise mlflow_error(missing)
    logging.getLogger("mlflow.paddle").warning("%s Paddle runs it instead.", missing)
    return False


def _gpu_index(device: str) -> int | None:
    import paddle

    if device == "cpu":
        return None
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    index = int(device.partition(":")[2] or 0)
    if device != "auto" and index >= count:
        raise refuse(f"model_config asks for device {device!r}; Paddle sees {count} GPUs.")
    return index if count else None


def _onednn_helps(layer: Any, graph: bytes) -> bool:
    """It pays for its overhead on convolutions, on attention and, in Paddle 3, on wide layers."""
    import paddle

    with dynamic_mode():
        shapes = [weight.shape for weight in layer.parameters()]
    if any(len(shape) >= 4 for shape in shapes) or (b"softmax" in graph and b"layer_norm" in graph):
        return True
    is_wide = any(len(shape) == 2 and min(shape) >= _WIDE_LAYER for shape in shapes)
    return is_wide and not paddle.__version__.startswith("2.")


def _onednn_refuses(graph: bytes) -> bool:
    import paddle

    if paddle.__version__.startswith("3.3.") and re.search(rb"(bilinear|nearest)_interp", graph):
        return True
    return has_operator(graph, "pad")  # with which it corrupts memory


def _engine_names(choice: str, layer: Any, prefix: Path, gpu: int | None) -> list[str]:
    graph = path.read_bytes() if (path := graph_file(prefix)) else b""
    # Paddle Inference does not open the graph of a network that trains for quantisation.
    if choice == "plain" or b'"1.fake_quantize' in graph:
        return []
    is_wanted = choice == "onednn" or (choice == "auto" and _onednn_helps(layer, graph))
    return ["onednn"] * (is_wanted and gpu is None and not _onednn_refuses(graph)) + ["inference"]


def _open_paddle(
    folder: Path, graph: Graph, saved_with: str, config: Config, snapshot: Snapshot
) -> tuple[Graph, Engine]:
    import paddle

    gpu = _gpu_index(config["device"])
    place = paddle.CPUPlace() if gpu is None else paddle.CUDAPlace(gpu)

    def open_plain(prefix: Path) -> PlainEngine:
        with dynamic_mode(place):
            if graph.kind == "pickle":
                return PlainEngine(open_pickle(prefix), graph.inputs, graph.by_keyword, place)
            return PlainEngine(open_graph(prefix, saved_with), place=place)

    plain = open_plain(prefix := folder / graph.pickled_model)
    pickles.check_probe(graph, plain.run)
    openers = []
    if graph.kind != "pickle":
        specs = graph_inputs(plain.layer)
        graph = replace(graph, inputs=graph.inputs or specs)
        # Stock often fixed the batch size, which only the plain graph overlooks.
        if all(spec["shape"][:1] in ([], [-1]) for spec in specs):
            given = {"inputs": [s["name"] for s in specs], "gpu": gpu, "threads": config["threads"]}
            names = _engine_names(config["engine"], plain.layer, prefix, gpu)
            openers = [partial(InferenceEngine, name=name, **given) for name in names]
    from_snapshot = partial(snapshot.open, graph.pickled_model)
    # The first engine opens now, and so needs no copy.
    candidates: list[Any] = [partial(opener, prefix) for opener in openers[:1]]
    candidates += [partial(from_snapshot, opener) for opener in openers[1:]]
    return graph, CheckedEngine(partial(from_snapshot, open_plain), candidates, plain)


def _open_pretrained(folder: Path, stored: dict[str, Any], config: Config) -> Engine:
    import paddle

    from .language import opening
    from .language.engine import LanguageModel

    gpu = _gpu_index(config["device"])
    place = paddle.CPUPlace() if gpu is None else paddle.CUDAPlace(gpu)
    with dynamic_mode(place):
        network = opening.open_network(folder, stored, config["base_model"])
    tokenizer = opening.open_tokenizer(folder, stored)
    return LanguageModel(network, tokenizer, network.generation_config, stored["context"], place)


def files_of(graph: Graph, for_onnx: bool) -> list[str]:
    """Those that an engine may read."""
    if graph.pretrained:
        return ["pretrained", "adapter"]
    if for_onnx:
        return [f"{graph.onnx}", f"{graph.onnx}.data"]
    suffixes = (".pkl", ".pdparams") if graph.kind == "pickle" else GRAPH_FILES
    return [graph.pickled_model + suffix for suffix in suffixes]


def open_engine(
    folder: Path, graph: Graph, for_onnx: bool, saved_with: str, config: Config, snapshot: Snapshot
) -> tuple[Graph, Engine]:
    """The graph comes back with its inputs, which a model of stock's does not list."""
    config = config | {"threads": thread_count(config)}
    if graph.pretrained:
        return graph, _open_pretrained(folder, graph.pretrained, config)
    if not for_onnx:
        return _open_paddle(folder, graph, saved_with, config, snapshot)
    given = {"inputs": graph.input_names, "device": config["device"], "threads": config["threads"]}
    try:
        # From a copy, since ONNX Runtime maps a file of weights into memory and goes on reading it.
        return graph, snapshot.open(str(graph.onnx), partial(OnnxEngine, **given))
    except EngineError as error:
        raise mlflow_error(str(error)) from None
