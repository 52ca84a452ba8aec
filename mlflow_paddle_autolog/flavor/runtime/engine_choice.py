"""Chooses the engine for a model, and opens it."""

import logging
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .config import Config
from .engines import Engine
from .errors import EngineError, mlflow_error, refuse
from .graphs import dynamic_mode, graph_file, graph_inputs, has_operator, open_graph
from .manifest import Manifest
from .onnx_engine import OnnxEngine
from .paddle_engines import CheckedEngine, InferenceEngine, PlainEngine
from .pickles import open_pickle
from .snapshot import Snapshot

_WIDE_LAYER = 512


def prefers_onnx(manifest: Manifest, config: Config) -> bool:
    return manifest.onnx is not None and config["engine"] in ("auto", "onnx")


def _uses_onnx(manifest: Manifest, config: Config) -> bool:
    if not prefers_onnx(manifest, config):
        if config["engine"] == "onnx":
            raise refuse("This model has no ONNX graph. Save it with `export_onnx=True`.")
        if manifest.onnx and not find_spec("paddle"):
            raise refuse(f"The engine {config['engine']!r} needs Paddle, which is not installed.")
        return False
    if find_spec("onnxruntime"):
        return True
    missing = "This model runs on ONNX Runtime, which is not installed (pip install onnxruntime)."
    if config["engine"] == "onnx" or not find_spec("paddle"):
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


def _open_paddle(folder: Path, manifest: Manifest, config: Config, snapshot: Snapshot) -> Engine:
    import paddle

    gpu = _gpu_index(config["device"])
    place = paddle.CPUPlace() if gpu is None else paddle.CUDAPlace(gpu)

    def open_plain(prefix: Path) -> PlainEngine:
        with dynamic_mode(place):
            if manifest.kind == "pickle":
                keywords = [spec["name"] for spec in manifest.inputs if manifest.by_keyword]
                return PlainEngine(open_pickle(prefix), keywords, place)
            return PlainEngine(open_graph(prefix, manifest.paddle_version), None, place)

    def from_snapshot(open_at: Callable[[Path], Any]) -> Any:
        with snapshot.folder(manifest.pickled_model) as copy:
            return open_at(copy / manifest.pickled_model)

    plain = open_plain(prefix := folder / manifest.pickled_model)
    openers = []
    if manifest.kind != "pickle":
        specs = graph_inputs(plain.layer)
        manifest.inputs = manifest.inputs or specs
        # Stock often fixed the batch size, which only the plain graph overlooks.
        if all(spec["shape"][:1] in ([], [-1]) for spec in specs):
            names = [spec["name"] for spec in specs]
            openers = [
                partial(
                    InferenceEngine, name=name, inputs=names, gpu=gpu, threads=config["threads"]
                )
                for name in _engine_names(config["engine"], plain.layer, prefix, gpu)
            ]
    # The first engine opens now, and so needs no copy.
    candidates: list[Any] = [partial(opener, prefix) for opener in openers[:1]]
    candidates += [partial(from_snapshot, opener) for opener in openers[1:]]
    return CheckedEngine(partial(from_snapshot, open_plain), candidates, plain)


def open_engine(folder: Path, manifest: Manifest, config: Config) -> tuple[Engine, Snapshot]:
    """Return the engine, and the copy of the files that the model needs with that engine."""
    uses_onnx = _uses_onnx(manifest, config)
    snapshot = Snapshot(folder, manifest, for_onnx=uses_onnx)
    if not uses_onnx:
        return _open_paddle(folder, manifest, config, snapshot), snapshot
    assert manifest.onnx
    names = [spec["name"] for spec in manifest.inputs]
    # From a copy, since ONNX Runtime maps a file of weights into memory and goes on reading it.
    with snapshot.folder(manifest.onnx) as copy:
        try:
            engine = OnnxEngine(copy / manifest.onnx, names, config["device"], config["threads"])
        except EngineError as error:
            raise mlflow_error(str(error)) from None
    return engine, snapshot
