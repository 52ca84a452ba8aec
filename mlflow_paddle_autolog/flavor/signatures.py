"""The signature of an autologged model."""

from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema, TensorSpec
from mlflow.types.schema import Array

from .contents import Contents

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


def _output_schema(contents: Contents) -> Schema | None:
    if contents.engine is None or contents.sample is None:
        return None
    outputs = contents.engine.run(contents.sample.arrays)
    if len(outputs) == 1 and outputs[0].ndim <= 2:
        kind = DataType.from_numpy_type(outputs[0].dtype) or DataType.double
        # Of the ways to describe a row of numbers, the one that `spark_udf` can return.
        return Schema([ColSpec(Array(kind) if outputs[0].shape[1:] > (1,) else kind)])
    shapes = [[-1, *output.shape[1:]] if output.ndim else [] for output in outputs]
    for factor in (0.5, 2) if contents.sample.free else ():
        try:
            others = contents.engine.run(contents.sample.with_rows(1).resized(factor).arrays)
        except Exception:
            continue
        shapes = [
            [size if size == seen else -1 for size, seen in zip(shape, other.shape, strict=True)]
            for shape, other in zip(shapes, others, strict=True)
        ]
        break
    names: list[Any] = contents.manifest.outputs if len(outputs) > 1 else [None]
    return Schema(
        [TensorSpec(o.dtype, s, n) for o, s, n in zip(outputs, shapes, names, strict=True)]
    )


def signature_of(contents: Contents) -> ModelSignature | None:
    specs = contents.manifest.inputs
    if not specs or any(spec["shape"] is None for spec in specs):
        return None
    return ModelSignature(_input_schema(specs), _output_schema(contents))
