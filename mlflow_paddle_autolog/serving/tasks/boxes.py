"""The objects in a picture, as PaddleDetection's graphs give them."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from ..batches import Batch
from ..config import Config
from ..engines import Arrays
from ..geometry import GeometryHistory
from ..graphs import Graph
from ..networks import LoadedModel
from .records import Decoding, Record

INPUTS = {"image", "im_shape", "scale_factor"}


def best_objects(rows: np.ndarray, threshold: float, size: Any = None) -> np.ndarray:
    """The places of those to return, the best first. A row is a class, a score and a box."""
    rows = rows if rows.shape[1:] == (6,) else np.empty((0, 6))  # as some say there are none
    boxes = rows[:, 2:].clip(0, [*size[::-1]] * 2) if size else rows[:, 2:]
    is_kept = (rows[:, 0] >= 0) & (rows[:, 1] > threshold) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    order = np.argsort(-rows[:, 1], kind="stable")
    return order[is_kept[order]]


def record_of(rows: np.ndarray, graph: Graph, size: Any = None) -> Record:
    """`size` is the picture's height and width."""
    ids, names = rows[:, 0].astype(int).tolist(), dict(enumerate(graph.classes or ()))
    return {
        "boxes": (rows[:, 2:].clip(0, [*size[::-1]] * 2) if size else rows[:, 2:]).tolist(),
        "labels": [names.get(index, str(index)) for index in ids],
        "class_ids": ids,
        "scores": rows[:, 1].tolist(),
    }


class Boxes(Decoding):
    name, label = "boxes", "labels"
    example: ClassVar[Record] = {
        "boxes": [[0.0]],
        "labels": [""],
        "class_ids": [0],
        "scores": [0.0],
    }

    def misfit(self, graph: Graph) -> str | None:
        shapes = [spec["shape"] or [] for spec in graph.outputs[:2]]
        # The width of a row is not declared by every graph.
        is_plain = list(map(len, shapes)) == [2, 1] and shapes[0][1] in (6, -1)
        is_plain = is_plain and graph.outputs[1]["dtype"].startswith("int")
        is_known = set(graph.input_names) <= INPUTS
        return None if is_plain and is_known else "the network's outputs are not plain boxes"

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        # Many detectors' graphs take one picture at a time.
        return super().predict(request, model, config | {"batch_size": 1})

    def inputs_for(
        self, pictures: np.ndarray, histories: list[GeometryHistory], graph: Graph
    ) -> Arrays:
        """A detector is also told how large each picture was before padding, and how it grew."""
        [pictures] = super().inputs_for(pictures, histories, graph)
        if len(graph.inputs) == 1:
            return [pictures]
        before = np.array([history[0][:2] for history in histories], "float32")
        pads = ([change for change in history if change.corner] for history in histories)
        after = np.array([each[0][:2] if each else pictures.shape[2:] for each in pads], "float32")
        named = {"image": pictures, "im_shape": after, "scale_factor": after / before}
        return [named[name] for name in graph.input_names]

    def joined(self, run: Iterator[Batch], rows: int) -> list[Any]:
        """The outputs have a row for each object, and not for each picture."""
        return [
            np.concatenate(parts) if len({part.shape[1:] for part in parts}) == 1 else list(parts)
            for parts in zip(*(batch.outputs for batch in run), strict=True)
        ]

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        """Each row of the first output is a class, a score and a box; the second counts them."""
        rows, counts = batch.outputs[:2]
        for row, found in enumerate(np.split(rows, np.cumsum(counts)[:-1])):
            size = batch.histories[row][0][:2] if batch.histories else None
            kept = found[best_objects(found, config["threshold"], size)]
            yield record_of(kept.reshape(-1, 6), graph, size)
