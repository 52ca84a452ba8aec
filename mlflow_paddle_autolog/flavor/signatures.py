"""The signatures that we infer."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import Array

from .contents import Contents
from .exporter.messages import Output
from .runtime import forecasts
from .runtime.answers import answer
from .runtime.batches import Batch
from .runtime.config import AS_CONFIGURED, Config

# Past this, a line for each column makes MLmodel slow to read.
_MOST_COLUMNS = 1000
# A record of each decoder, for its types.
_RECORDS: dict[str, dict[str, Any]] = {
    "text": {"text": "", "score": 0.0},
    "polygons": {"polygons": [[[0]]], "scores": [0.0]},
    "boxes": {"boxes": [[0.0]], "labels": [""], "class_ids": [0], "scores": [0.0]},
}


def _input_schema(specs: list[dict[str, Any]]) -> Schema:
    if len(specs) > 1:
        return Schema([TensorSpec(np.dtype(s["dtype"]), s["shape"], s["name"]) for s in specs])
    shape, dtype = specs[0]["shape"], np.dtype(specs[0]["dtype"])
    if dtype.kind == "f" and len(shape) == 2 and 0 < shape[1] <= _MOST_COLUMNS:
        # MLflow serves CSV, and Spark passes separate columns, only to a model with columns.
        return Schema([ColSpec(DataType.double) for _ in range(shape[1])])
    return Schema([TensorSpec(dtype, shape)])


def _output_schema(outputs: list[Output]) -> Schema | None:
    if len(outputs) == 1 and len((output := outputs[0]).shape) <= 2:
        kind = DataType.from_numpy_type(np.dtype(output.dtype)) or DataType.double
        # Of the ways to describe a row of numbers, the one that `spark_udf` can return.
        return Schema([ColSpec(Array(kind) if output.shape[1:] > (1,) or output.free else kind)])
    specs = [
        TensorSpec(
            np.dtype(output.dtype),
            [-1 if axis in {0, *output.free} else size for axis, size in enumerate(output.shape)],
            output.name if len(outputs) > 1 else None,
        )
        for output in outputs
    ]
    return Schema(specs) if specs else None


def _of_forecast(forecast: forecasts.Forecast) -> ModelSignature:
    def table(time: DataType, names: Iterable[str]) -> Schema:
        columns = [ColSpec(DataType.double, name) for name in names]
        return Schema([ColSpec(time, forecast["time"]), *columns])

    # MLflow reads no CSV for a `datetime` column.
    has_dates = forecasts.has_dates(forecast)
    taken, given = (DataType.string, DataType.datetime) if has_dates else (DataType.long,) * 2
    inputs, outputs = forecasts.input_columns(forecast), forecasts.output_columns(forecast)
    return ModelSignature(table(taken, inputs), table(given, outputs))


def signature_of(contents: Contents) -> ModelSignature | None:
    if forecast := contents.manifest.forecast:
        return _of_forecast(forecast)
    specs = contents.manifest.inputs
    if not specs or any(spec["shape"] is None for spec in specs):
        return None
    signature = ModelSignature(_input_schema(specs), _output_schema(contents.outputs))
    return with_output_param(signature)


def with_output_param(signature: ModelSignature) -> ModelSignature:
    """`spark_udf` passes on only the params that a signature lists."""
    params = signature.params or ParamSchema([ParamSpec("output", DataType.string, AS_CONFIGURED)])
    return ModelSignature(signature.inputs, signature.outputs, params)


def _type_of(value: Any) -> Any:
    if isinstance(value, (list, np.ndarray)):
        return Array(_type_of(value[0]))
    if isinstance(value, str):
        return DataType.string
    return DataType.double if isinstance(value, float) else DataType.long


def _columns_of(record: dict[Any, Any]) -> Schema:
    return Schema([ColSpec(_type_of(value), name) for name, value in record.items()])


def for_output(signature: ModelSignature, contents: Contents, config: Config) -> ModelSignature:
    """Describe what the model gives by default, where that is not the network's raw output."""
    if config["output"] == "raw" or not contents.outputs or contents.manifest.forecast:
        return signature
    manifest = contents.manifest
    if manifest.decoder:
        record = _RECORDS[manifest.decoder["kind"]]
        if config["output"] == "labels":
            record = {"labels": record.get("labels", "")}
        pictures = Schema([ColSpec(DataType.binary, "image")])
        return ModelSignature(pictures, _columns_of(record), signature.params)
    blanks = [np.zeros((1, *output.shape[1:]), output.dtype) for output in contents.outputs]
    shape = tuple(map(abs, manifest.inputs[0]["shape"] or [1]))
    # With no threshold to pass, a multi-label answer is never an empty list of unknown type.
    given = answer(iter([Batch((1, *shape[1:]), blanks)]), 1, manifest, config | {"threshold": -1})
    if isinstance(given, pd.DataFrame):
        outputs = Schema([ColSpec(DataType.float, str(name)) for name in given.columns])
    else:
        outputs = _columns_of(given[0] if isinstance(given[0], dict) else {None: given[0]})
    return ModelSignature(signature.inputs, outputs, signature.params)
