"""The pyfunc model."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from . import batches, decoders, forecasts, images, inputs, padding, travel
from .answers import answer, as_raw
from .batches import Batch
from .config import Config, checked_config, with_params
from .engine_choice import open_engine
from .engines import Arrays, Engine
from .errors import refuse
from .graphs import short_reason
from .manifest import Manifest, require_trust
from .preprocessing import Preprocessor, preprocessor_for
from .shapes import fits
from .snapshot import Snapshot


def _type_taken_as_it_is(manifest: Manifest) -> np.dtype | None:
    """That of a model's only input, unless an array of that type may need a look at its values."""
    if len(manifest.inputs) != 1 or manifest.images or manifest.forecast or manifest.decoder:
        return None
    shape, name = manifest.inputs[0]["shape"], manifest.inputs[0]["dtype"]
    may_be_pixels = manifest.largest_value and len(shape or ()) == 4
    is_usual = name in ("float32", "float64", "int32", "int64")
    return np.dtype(name) if shape and is_usual and not may_be_pixels else None


class Predictor:
    def __init__(
        self,
        manifest: Manifest,
        engine: Engine,
        config: Config,
        preprocess: Preprocessor | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        self._manifest, self._engine, self._config = manifest, engine, config
        self._preprocess, self._snapshot = preprocess, snapshot
        if decoders.finds_objects(manifest):  # many detectors' graphs take one picture at a time
            self._config = config | {"batch_size": 1}
        self._names = [spec["name"] for spec in manifest.inputs]
        self._takes_tokens = padding.takes_tokens(manifest.inputs)
        self._ready_type = None if preprocess else _type_taken_as_it_is(manifest)
        self._ready_shape: tuple[int, ...] | None = None  # the last one that passed `_is_ready`

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._snapshot
        config = self._config
        if self._manifest.onnx and config["engine"] == "auto":  # only one graph's files travel
            config = config | {"engine": self.engine}
        return travel.reduction(self._snapshot.files(), config)

    @property
    def engine(self) -> str:
        """The engine in use: `onnx`, `onednn`, `inference` or `plain`."""
        return self._engine.name

    def get_raw_model(self) -> Any:
        return self._engine.raw_model()

    @property
    def predict(self) -> Callable[..., Any]:
        """MLflow inspects it at every call, and for a method that outlasts a small network."""
        predict: Any = partial(self._predict)
        predict.__signature__ = inspect.signature(self._predict)
        return predict

    def _predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        config, manifest = with_params(self._config, params), self._manifest
        if self._is_ready(data) and config["output"] == "raw":
            return as_raw(self._run([data]), manifest.outputs)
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

    def _is_ready(self, data: Any) -> bool:
        """Whether it is one batch just as the network takes it, which needs none of the steps."""
        if type(data) is not np.ndarray or data.dtype is not self._ready_type:
            return False
        if data.shape != self._ready_shape:
            if not (data.size and fits(data.shape, self._manifest.inputs[0]["shape"])):
                return False
            if len(data) > batches.size(self._config, batches.values_in_a_row(data)):
                return False
            self._ready_shape = data.shape
        return data.flags.c_contiguous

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
        if config["batch_size"] == "auto" and is_free and not manifest.by_row:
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


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> Predictor:
    require_trust()
    folder = Path(path)
    manifest = Manifest.read(folder)
    config = checked_config(model_config)
    engine, snapshot = open_engine(folder, manifest, config)
    return Predictor(manifest, engine, config, preprocessor_for(snapshot, manifest), snapshot)
