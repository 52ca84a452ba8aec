"""The pyfunc model."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from . import batches, decoders, forecasts, images, inputs, padding, travel
from .answers import answer
from .batches import Batch
from .config import Config, checked_config, with_params
from .engines import Arrays, CheckedEngine, InferenceEngine, PlainEngine
from .errors import refuse
from .graphs import dynamic_mode, graph_file, graph_inputs, open_graph, short_reason
from .manifest import Manifest, require_trust
from .pickles import open_pickle
from .preprocessing import Preprocessor, preprocessor_for
from .snapshot import Snapshot

_WIDE_LAYER = 512


class Predictor:
    def __init__(
        self,
        manifest: Manifest,
        engine: CheckedEngine,
        config: Config,
        preprocess: Preprocessor | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        self._manifest, self._engine, self._config = manifest, engine, config
        self._preprocess, self._snapshot = preprocess, snapshot
        self._names = [spec["name"] for spec in manifest.inputs]
        self._takes_tokens = padding.takes_tokens(manifest.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._snapshot
        return travel.reduction(self._snapshot.files(), self._config)

    @property
    def engine(self) -> str:
        """The engine in use: `onednn`, `inference` or `plain`."""
        return self._engine.name

    def get_raw_model(self) -> Any:
        return self._engine.plain.layer

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        config, manifest = with_params(self._config, params), self._manifest
        if manifest.forecast:
            return forecasts.predict(data, manifest.forecast, self._run_named)
        index = data.index if isinstance(data, (pd.DataFrame, pd.Series)) else None
        if (pictures := images.pictures_in(data, manifest)) is not None:
            result = answer(self._run_pictures(pictures), len(pictures), manifest, config)
        else:
            data = self._prepared(data)
            parts = batches.of_inputs(data, self._to_arrays, config, manifest.by_row)
            run = (Batch(arrays[0].shape, self._run(arrays)) for arrays in parts)
            result = answer(run, batches.row_count(data), manifest, config)
        if index is not None and isinstance(result, pd.DataFrame) and len(result) == len(index):
            result.index = index
        return result

    def _prepared(self, data: Any) -> Any:
        data = inputs.named(self._preprocess(data) if self._preprocess else data, self._names)
        if self._takes_tokens:
            return padding.pad(data, self._manifest.inputs, self._config)
        return data

    def _to_arrays(self, data: Any) -> Arrays:
        manifest = self._manifest
        parts = inputs.split(data, self._names, manifest.columns)
        arrays = [inputs.conform(*pair) for pair in zip(parts, manifest.inputs, strict=True)]
        if manifest.largest_value and not self._config["raw_pixels"]:
            images.refuse_raw_pixels(parts[0], manifest)
        return arrays

    def _run_named(self, named: Mapping[str, Any]) -> Arrays:
        return self._run(self._to_arrays(named))

    def _run_pictures(self, pictures: Any) -> Iterator[Batch]:
        manifest, config = self._manifest, self._config
        # Pictures have nothing to do with each other, so one at a time is always right.
        is_free = (manifest.picture_input["shape"] or [-1])[0] == -1
        may_mix = config["batch_size"] == "auto" and is_free and not manifest.by_row
        if may_mix or decoders.finds_objects(manifest):  # many detectors' graphs take no more
            config = config | {"batch_size": 1}
        for stacked, trails in images.in_batches(pictures, manifest, config):
            array = inputs.conform(stacked, manifest.picture_input)
            yield Batch(
                array.shape, self._run(decoders.inputs_for(array, trails, manifest)), trails
            )

    def _run(self, arrays: Arrays) -> Arrays:
        try:
            return self._engine.run(arrays)
        except MlflowException:
            raise
        except Exception as error:
            shapes = {name: array.shape for name, array in zip(self._names, arrays, strict=True)}
            needs = f" It needs {self._manifest.needs}." if self._manifest.needs else ""
            raise refuse(
                f"The network refused the input {shapes}: {short_reason(error)}{needs}"
            ) from None


def _gpu_index(device: str) -> int | None:
    import paddle

    if device == "cpu":
        return None
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    index = int(device.partition(":")[2] or 0)
    if device != "auto" and index >= count:
        raise refuse(f"model_config asks for device {device!r}; Paddle sees {count} GPUs.")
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
    config = checked_config(model_config)
    gpu = _gpu_index(config["device"])
    place = paddle.CPUPlace() if gpu is None else paddle.CUDAPlace(gpu)
    snapshot = Snapshot(folder, manifest)

    def open_plain(prefix: Path) -> PlainEngine:
        with dynamic_mode(place):
            if manifest.kind == "pickle":
                keywords = [spec["name"] for spec in manifest.inputs if manifest.by_keyword]
                return PlainEngine(open_pickle(prefix), keywords, place)
            return PlainEngine(open_graph(prefix, manifest.paddle_version), None, place)

    def from_snapshot(open_engine: Any) -> Any:
        with snapshot.folder(manifest.pickled_model) as copy:
            return open_engine(copy / manifest.pickled_model)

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
    engine = CheckedEngine(partial(from_snapshot, open_plain), candidates, plain)
    preprocess = preprocessor_for(snapshot, manifest)
    return Predictor(manifest, engine, config, preprocess, snapshot)
