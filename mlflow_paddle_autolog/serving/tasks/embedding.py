"""A vector for each row."""

from typing import Any

from mlflow.types import Schema

from ..config import Config
from ..graphs import Graph
from .base import schema_of
from .tensors import Tensors, as_raw


def _place(graph: Graph) -> int | None:
    """Of the outputs that have a vector for each row, the first that is not named as scores."""
    specs = graph.outputs or [graph.scores]
    shapes = [spec["shape"] or [-1, -1] for spec in specs]
    places = [at for at, shape in enumerate(shapes) if sum(n != 1 for n in shape[1:]) == 1]
    return min(places, key=lambda at: specs[at].get("name") == "logits", default=None)


class Embedding(Tensors):
    name = "embedding"

    def misfit(self, graph: Graph) -> str | None:
        return "no output has one vector for each row" if _place(graph) is None else None

    def raw(self, outputs: list[Any], graph: Graph) -> Any:
        vectors = outputs[_place(graph) or 0]
        return as_raw([vectors.reshape(len(vectors), -1)], graph)

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        return schema_of([0.0])
