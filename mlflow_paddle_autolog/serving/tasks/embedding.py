"""A vector for each row. For text, it may be pooled from those of the tokens."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from mlflow.types import Schema

from ..batches import Batch, PreparedRequest, takes_tokens, unpadded
from ..config import Config, Setting, one_of
from ..engines import Arrays
from ..errors import refuse
from ..graphs import Graph
from ..networks import Network
from .base import schema_of
from .tensors import Tensors

POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda states: states.mean(axis=0),
    "cls": lambda states: states[0],
    "last": lambda states: states[-1],
    "max": lambda states: states.max(axis=0),
}
_SHORTEST = 1e-12


def _places(graph: Graph, axes: int) -> list[int]:
    """The outputs with so many axes in a row, apart from those of size 1. Scores come last."""
    specs = graph.outputs or [graph.scores]
    shapes = [spec["shape"] or [-1, -1] for spec in specs]
    places = [at for at, shape in enumerate(shapes) if sum(n != 1 for n in shape[1:]) == axes]
    return sorted(places, key=lambda at: specs[at].get("name") == "logits")


def _states(graph: Graph) -> list[int]:
    """The outputs that have a vector for each token."""
    return _places(graph, 2) if takes_tokens(graph.inputs) else []


def needs_pooling(graph: Graph) -> bool:
    """An encoder gives its tokens' vectors first, and then a pooler's that is seldom trained."""
    return bool(_states(graph)) and _states(graph)[0] < min(_places(graph, 1), default=np.inf)


def _vector(outputs: Arrays, place: int, pooling: str | None, normalize: bool) -> Arrays:
    vector = outputs[place]
    if pooling:
        if not len(vector):
            raise refuse("A row has only padding, and so no vector.")
        vector = POOLINGS[pooling](vector.astype(np.promote_types(vector.dtype, "float32")))
    # A copy, which lets go of the batch.
    return [
        vector.ravel() / max(np.linalg.norm(vector), _SHORTEST) if normalize else vector.flatten()
    ]


def _mask(arrays: Arrays, graph: Graph, config: Config) -> np.ndarray:
    """Which of the ids that a request has sent are no padding."""
    named = dict(zip(graph.input_names, arrays, strict=True))
    ids = named.get("input_ids", arrays[0])
    masks = [a for name, a in named.items() if "mask" in name and a.shape == ids.shape]
    return masks[0] == 1 if masks else ids != config["pad_value"]


class Embedding(Tensors):
    name = "embedding"
    changes_outputs = True
    settings: ClassVar[Mapping[str, Setting]] = {
        **Tensors.settings,
        "pooling": one_of(None, *POOLINGS),
        "normalize": one_of(None, True, False),
    }

    def misfit(self, graph: Graph) -> str | None:
        return (
            None if _places(graph, 1) or _states(graph) else "no output has one vector for each row"
        )

    def run(self, request: Any, network: Network, config: Config) -> tuple[int, Iterator[Batch]]:
        graph = network.graph
        pooling = config["pooling"] or ("mean" if needs_pooling(graph) else None)
        if pooling and not _states(graph):
            raise refuse(
                f"`pooling` is {pooling!r}, and the network gives no vector for each token."
            )
        place = (_states(graph) if pooling else _places(graph, 1))[0]
        normalize = bool(pooling) if config["normalize"] is None else config["normalize"]
        keep = partial(_vector, place=place, pooling=pooling, normalize=normalize)
        if isinstance(request, PreparedRequest):
            return len(request), request.batches(keep)
        count, parts = self.preprocess(request, graph, config)

        def vectors(arrays: Arrays) -> Batch:
            outputs = network.run(arrays)
            if pooling:
                found = [
                    keep(row)[0] for row in unpadded(outputs, _mask(arrays, graph, config), graph)
                ]
                return Batch((len(found),), [np.stack(found)])
            own = outputs[place].reshape(len(outputs[place]), -1)
            if normalize:
                own = own / np.linalg.norm(own, axis=1, keepdims=True).clip(_SHORTEST)
            return Batch(own.shape, [own])

        return count, (vectors(arrays) for arrays, _ in parts)

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        return schema_of([0.0])
