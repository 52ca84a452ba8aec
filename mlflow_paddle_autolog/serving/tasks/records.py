"""What the tasks have in common that decode a suite's outputs into a record for each picture."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from mlflow.types import Schema

from ..batches import Batch
from ..config import Config
from ..errors import refuse
from ..graphs import Graph
from .base import schema_of
from .tensors import Tensors

Record = dict[str, Any]


class Decoding(Tensors):
    outputs: ClassVar[tuple[str, ...]] = ("raw", "labels", "results")
    example: ClassVar[Record]  # for the types of a record
    label: ClassVar[str]  # the field that `output="labels"` gives

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        raise NotImplementedError

    def postprocess(self, batch: Batch, graph: Graph, config: Config) -> Any:
        if np.isnan(batch.outputs[0]).any():
            raise refuse(
                f"The network gives NaN in the batch that begins at row {batch.first_row}."
            )
        records = self.records(batch, graph, config)
        return [each if config["output"] == "results" else each[self.label] for each in records]

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        if config["output"] == "labels":
            return schema_of({"labels": self.example[self.label]})
        return None if config["output"] == "raw" else schema_of(self.example)
