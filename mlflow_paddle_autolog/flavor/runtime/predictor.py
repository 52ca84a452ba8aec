"""The pyfunc model."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from . import inputs
from .engines import Arrays, CheckedEngine, InferenceEngine, PlainEngine
from .graphs import dynamic_mode, graph_file, graph_inputs, open_graph, short_reason
from .manifest import Manifest, require_trust
from .pickles import open_pickle
from .preprocessing import Preprocessor, preprocessor_for

DEFAULT_CONFIG = {"device": "auto", "threads": 1, "engine": "auto"}
ENGINES = ("auto", "onednn", "inference", "plain")
_WIDE_LAYER = 512


def present(outputs: Arrays, names: list[str]) -> Any:
    if len(outputs) != 1:
        known = len(names) == len(outputs)
        return {names[i] if known else f"output_{i}": array for i, array in enumerate(outputs)}
    if outputs[0].ndim > 2:
        return outputs[0]
    return pd.DataFrame(np.atleast_1d(outputs[0]), copy=False)


class Predictor:
    def __init__(
        self, manifest: Manifest, engine: CheckedEngine, preprocess: Preprocessor | None = None
    ) -> None:
        self._manifest = manifest
        self._names = [spec["name"] for spec in manifest.inputs]
        self._engine = engine
        self._preprocess = preprocess

    @property
    def engine(self) -> str:
        """The engine in use: `onednn`, `inference` or `plain`."""
        return self._engine.name

    def get_raw_model(self) -> Any:
        return self._engine.plain.layer

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        if self._preprocess:
            data = self._preprocess(data)
        specs = self._manifest.inputs
        parts = inputs.split(data, self._names, self._manifest.columns)
        arrays = [inputs.conform(part, spec) for part, spec in zip(parts, specs, strict=True)]
        try:
            outputs = self._engine.run(arrays)
        except MlflowException:
            raise
        except Exception as error:
            shapes = {name: array.shape for name, array in zip(self._names, arrays, strict=True)}
            needs = f" It needs {self._manifest.needs}." if self._manifest.needs else ""
            raise inputs.refuse(
                f"The network refused the input {shapes}: {short_reason(error)}{needs}"
            ) from None
        return present(outputs, self._manifest.outputs)


def checked_config(model_config: Mapping[str, Any] | None) -> dict[str, Any]:
    config: dict[str, Any] = {**DEFAULT_CONFIG, **(model_config or {})}
    threads = config["threads"]
    for name, is_right, wanted in (
        (
            "device",
            re.fullmatch(r"auto|cpu|gpu(:\d+)?", str(config["device"])),
            "auto, cpu or gpu:N",
        ),
        ("threads", type(threads) is int and threads > 0, "a positive integer"),
        ("engine", config["engine"] in ENGINES, ", ".join(ENGINES)),
    ):
        if not is_right:
            raise inputs.refuse(f"`{name}` in model_config takes {wanted}, not {config[name]!r}.")
    return config


def _gpu_index(device: str) -> int | None:
    import paddle

    if device == "cpu":
        return None
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    index = int(device.partition(":")[2] or 0)
    if device != "auto" and index >= count:
        raise inputs.refuse(f"model_config asks for device {device!r}; Paddle sees {count} GPUs.")
    return index if count else None


def _onednn_helps(layer: Any, prefix: Path) -> bool:
    """It pays for its overhead on convolutions, on attention and, in Paddle 3, on wide layers."""
    import paddle

    with dynamic_mode():
        shapes = [weight.shape for weight in layer.parameters()]
    graph = path.read_bytes() if (path := graph_file(prefix)) else b""
    if any(len(shape) >= 4 for shape in shapes) or (b"softmax" in graph and b"layer_norm" in graph):
        return True
    is_wide = any(len(shape) == 2 and min(shape) >= _WIDE_LAYER for shape in shapes)
    return is_wide and not paddle.__version__.startswith("2.")


def _engine_names(choice: str, layer: Any, prefix: Path, gpu: int | None) -> list[str]:
    if choice == "plain":
        return []
    if gpu is None and (choice == "onednn" or (choice == "auto" and _onednn_helps(layer, prefix))):
        return ["onednn", "inference"]
    return ["inference"]


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> Predictor:
    import paddle

    require_trust()
    folder = Path(path)
    manifest = Manifest.read(folder)
    prefix = folder / manifest.pickled_model
    config = checked_config(model_config)
    gpu = _gpu_index(config["device"])
    place = paddle.CPUPlace() if gpu is None else paddle.CUDAPlace(gpu)

    def open_plain() -> PlainEngine:
        with dynamic_mode(place):
            if manifest.kind == "pickle":
                keywords = [spec["name"] for spec in manifest.inputs if manifest.by_keyword]
                return PlainEngine(open_pickle(prefix), keywords, place)
            return PlainEngine(open_graph(prefix, manifest.paddle_version), None, place)

    plain = open_plain()
    candidates = []
    if manifest.kind != "pickle":
        specs = graph_inputs(plain.layer)
        manifest.inputs = manifest.inputs or specs
        # Stock often fixed the batch size, which only the plain graph overlooks.
        if all(spec["shape"][:1] in ([], [-1]) for spec in specs):
            names = [spec["name"] for spec in specs]
            candidates = [
                partial(InferenceEngine, engine, prefix, names, gpu, config["threads"])
                for engine in _engine_names(config["engine"], plain.layer, prefix, gpu)
            ]
    engine = CheckedEngine(open_plain, candidates, plain)
    return Predictor(manifest, engine, preprocessor_for(folder, manifest))
