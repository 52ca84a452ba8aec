"""The signature of an autologged model."""

from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema, TensorSpec
from mlflow.types.schema import Array

from .contents import Contents
from .exporter.messages import Output

# Past this, a line for each column makes MLmodel slow to read.
_MOST_COLUMNS = 1000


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


def signature_of(contents: Contents) -> ModelSignature | None:
    specs = contents.manifest.inputs
    if not specs or any(spec["shape"] is None for spec in specs):
        return None
    return ModelSignature(_input_schema(specs), _output_schema(contents.outputs))
