"""The objects in a picture, each with its mask."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from mlflow.types import Schema

from .. import masks, pictures
from ..batches import Batch
from ..config import Config, Setting, count
from ..engines import Arrays
from ..errors import refuse
from ..geometry import GeometryHistory
from ..graphs import Graph
from ..networks import Network
from .base import schema_of
from .boxes import INPUTS, Boxes, best_objects, record_of
from .records import Record

_MOST_CANDIDATES = 100  # in the suite's configs
_PIXELS_TO_COUNT_AT = 256**2


class _Places(NamedTuple):
    """Of the outputs, whose order differs between versions of Paddle."""

    masks: int
    rows: int | None  # of a class, a score and a box. SOLOv2 has the next two instead
    classes: int | None
    scores: int | None


def _places(graph: Graph) -> _Places | None:
    kinds = [(len(spec["shape"] or ()), str(spec["dtype"])) for spec in graph.outputs]

    def place(axes: int, dtype: str = "") -> int | None:
        return next((at for at, (n, kind) in enumerate(kinds) if n == axes and dtype in kind), None)

    drawn, rows, classes, scores = place(3), place(2), place(1, "int64"), place(1, "float")
    is_whole = drawn is not None and (rows is not None or None not in (classes, scores))
    return _Places(drawn or 0, rows, classes, scores) if is_whole else None


def _box_around(mask: np.ndarray) -> list[int]:
    across, down = (np.flatnonzero((mask == 1).any(axis)) for axis in (0, 1))
    return [across[0], down[0], across[-1] + 1, down[-1] + 1] if across.size else [0] * 4


def _objects(outputs: Arrays, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """A row of a class, a score and a box for each candidate, and its mask."""
    places = _places(graph)
    assert places
    drawn = outputs[places.masks]
    if places.rows is not None:
        return outputs[places.rows], drawn
    boxes = np.reshape(list(map(_box_around, drawn)), (-1, 4))
    return np.column_stack(
        [outputs[places.classes or 0], outputs[places.scores or 0], boxes]
    ), drawn


def _within(size: tuple[int, int], pixels: float) -> tuple[int, int]:
    scale = min(math.sqrt(pixels / math.prod(size)), 1)
    return max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)


def _enlarged(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    inside = (mask == 1).view("uint8")
    if mask.shape == size:
        return inside
    return pictures.opencv().resize(inside * np.uint8(255), size[::-1]) >> 7


class Instances(Boxes):
    name = "instances"
    example: ClassVar[Record] = {**Boxes.example, "masks": [{"size": [0], "counts": ""}]}
    settings: ClassVar[Mapping[str, Setting]] = {
        **Boxes.settings,
        **masks.SETTINGS,
        "max_mask_pixels": count(100_000_000),
    }

    def misfit(self, graph: Graph) -> str | None:
        is_known = {"scale_factor"} <= set(graph.input_names) <= INPUTS and _places(graph)
        return None if is_known else "the network's outputs are not objects with masks"

    def outputs_for(
        self,
        arrays: Arrays,
        histories: list[GeometryHistory] | None,
        network: Network,
        config: Config,
    ) -> Arrays:
        """The graph draws a mask of the whole picture for every candidate, however weak.

        So for a large picture it first only counts them, and then draws as large as they fit.
        """
        most, graph = config["max_mask_pixels"], network.graph
        if not histories or math.prod(size := histories[0][0][:2]) * _MOST_CANDIDATES <= most:
            return network.run(arrays)

        def drawn_at(smaller: tuple[int, int]) -> Arrays:
            at, given = graph.input_names.index("scale_factor"), list(arrays)
            given[at] = (arrays[at] * np.divide(size, smaller)).astype("float32")
            return network.run(given)

        rows, _ = _objects(outputs := drawn_at(_within(size, _PIXELS_TO_COUNT_AT)), graph)
        fitting = _within(size, most / max(len(rows), 1))
        if config["output"] != "raw":
            is_needed = len(best_objects(rows, config["threshold"]))
            return drawn_at(fitting) if is_needed else outputs
        if fitting != size:
            raise refuse(
                f"The raw output has {len(rows)} masks of {size[1]:,} x {size[0]:,} pixels, and "
                f"`max_mask_pixels` in model_config is {most:,}. Ask for output='results'."
            )
        return network.run(arrays)

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        if batch.shape[0] > 1:
            raise refuse("An instance segmenter takes pictures, or the tensors of one picture.")
        rows, drawn = _objects(batch.outputs, graph)
        size = batch.histories[0][0][:2] if batch.histories else drawn.shape[1:]
        kept = best_objects(rows, config["threshold"], drawn.shape[1:])
        found = rows[kept].reshape(-1, 6).astype("float64")
        if len(found):
            found[:, 2:] *= np.tile(np.divide(size, drawn.shape[1:])[::-1], 2)
        form = config["mask_format"] or "rle"
        made = [masks.encoded(_enlarged(drawn[at], size), form) for at in kept]
        yield record_of(found, graph, size) | {"masks": made}

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        if config["output"] != "results":
            return super().output_schema(graph, config)
        mask: Any = masks.encoded(np.ones((1, 1), "uint8"), config["mask_format"] or "rle")
        return schema_of(self.example | {"masks": [mask]})
