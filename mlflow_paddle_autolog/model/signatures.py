"""The signatures that we infer. A task says what it takes and gives, unless that is tensors."""

from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType, Array

from ..serving.config import AS_CONFIGURED
from ..serving.graphs import Spec
from ..serving.spec import ModelSpec

# Past this, a line for each column makes MLmodel slow to read.
_MOST_COLUMNS = 1000


def _tensors(specs: list[Spec]) -> Schema:
    names = [spec["name"] if specs[1:] or "path" in spec else None for spec in specs]
    pairs = zip(specs, names, strict=True)
    return Schema([TensorSpec(np.dtype(s["dtype"]), s["shape"], name) for s, name in pairs])


def _width(specs: list[Spec]) -> int:
    """The number of columns, if they are one table of a size that can be listed."""
    shape = specs[0]["shape"] if len(specs) == 1 and "path" not in specs[0] else []
    return shape[1] if len(shape) == 2 and 0 < shape[1] <= _MOST_COLUMNS else 0


def _raw_outputs(specs: list[Spec], as_stock: bool) -> Schema:
    if not specs:
        return Schema([ColSpec(AnyType())])  # Unity Catalog and MLServer want outputs
    if specs[1:] or len(shape := specs[0]["shape"]) > 2:
        return _tensors(specs)
    kind = DataType.from_numpy_type(np.dtype(specs[0]["dtype"])) or DataType.double
    if set(shape[1:]) <= {1}:
        return Schema([ColSpec(kind, 0 if as_stock else None)])
    if as_stock and _width(specs):  # as text, since MLServer takes no other name than 0
        return Schema([ColSpec(kind, str(at)) for at in range(shape[1])])
    return Schema([ColSpec(Array(kind))])  # of the ways to describe a row, `spark_udf` takes this


def signature_of(spec: ModelSpec, example: Any, params: Any) -> ModelSignature | None:
    """With the user's `example`, and the `params` beside it, it keeps close to stock's."""
    graph, task, config = spec.graph, spec.task, spec.defaults
    if (inputs := task.input_schema(graph)) is None:
        if not graph.inputs or any(each["shape"] is None for each in graph.inputs):
            return None
        inputs, is_table = _tensors(graph.inputs), example is None or type(example) is pd.DataFrame
        if is_table and _width(graph.inputs) and "float" in graph.inputs[0]["dtype"]:
            # MLflow serves CSV, and Spark passes separate columns, only to a model with columns.
            inputs = Schema([ColSpec(DataType.double)] * _width(graph.inputs))
    outputs = (
        task.head.output_schema(graph, config) if config["output"] in task.head.outputs else None
    )
    listed = infer_signature(params=params).params if params else None
    if not listed and (example is None or graph.classes or graph.takes_pictures):
        # `spark_udf` passes on only the params that a signature lists.
        listed = ParamSchema([ParamSpec("output", DataType.string, AS_CONFIGURED)])
    return ModelSignature(
        inputs, outputs or _raw_outputs(graph.outputs, example is not None), listed
    )
