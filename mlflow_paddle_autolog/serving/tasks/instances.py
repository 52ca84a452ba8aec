"""The objects in a picture, each with its mask."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from mlflow.types import Schema

from .. import masks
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
_PIXELS_OF_A_SKETCH = 256**2


class _Objects(NamedTuple):
    rows: np.ndarray  # a class, a score and a box for each candidate
    drawn: np.ndarray  # each one's mask of the whole picture
    small: np.ndarray | None  # Mask R-CNN's chances, each over its box


def _places(graph: Graph, axes: int, dtype: str = "") -> list[int]:
    """Of the outputs of this kind. Their order differs between versions of Paddle."""
    kinds = ((len(spec["shape"] or ()), str(spec["dtype"])) for spec in graph.outputs)
    return [at for at, (own, kind) in enumerate(kinds) if own == axes and dtype in kind]


def _box_around(mask: np.ndarray) -> list[int]:
    across, down = (np.flatnonzero((mask == 1).any(axis)) for axis in (0, 1))
    return [across[0], down[0], across[-1] + 1, down[-1] + 1] if across.size else [0] * 4


def _objects(outputs: Arrays, graph: Graph) -> _Objects:
    drawn, small, *_ = *(outputs[at] for at in _places(graph, 3)), None
    assert drawn is not None
    if places := _places(graph, 2):
        return _Objects(outputs[places[0]], drawn, small)
    classes, scores = (outputs[_places(graph, 1, kind)[0]] for kind in ("int64", "float"))
    boxes = np.reshape(list(map(_box_around, drawn)), (-1, 4))  # SOLOv2 has none
    return _Objects(np.column_stack([classes, scores, boxes]), drawn, None)


def _pasted(chances: np.ndarray, box: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Where they reach one half, when they are spread bilinearly over the box."""
    spans, weights = [], []
    for length, cells, (start, end) in zip(size, chances.shape, (box[1::2], box[::2]), strict=True):
        spans.append(span := slice(max(int(start) - 1, 0), min(int(end) + 2, length)))
        places = (np.arange(span.start, span.stop) + 0.5 - start) / (end - start) * cells - 0.5
        weights.append(np.float32(1 - np.abs(places[:, None] - np.arange(cells))).clip(0))
    mask = np.zeros(size, "uint8", "F")
    mask[tuple(spans)] = weights[0] @ chances @ weights[1].T >= 0.5
    return mask


def _can_paste(found: _Objects, kept: np.ndarray) -> bool:
    """Whether that gives the graph's own masks, which another threshold would prevent."""
    rows, drawn, small = found
    if small is None or len(small) != len(rows):
        return False
    differences = (_pasted(small[at], rows[at, 2:], drawn.shape[1:]) != drawn[at] for at in kept)
    return sum(map(np.count_nonzero, differences)) <= len(kept)


class Instances(Boxes):
    name = "instances"
    example: ClassVar[Record] = {**Boxes.example, "masks": [{"size": [0], "counts": ""}]}
    settings: ClassVar[Mapping[str, Setting]] = {
        **Boxes.settings,
        **masks.SETTINGS,
        "max_mask_pixels": count(50_000_000),  # a graph takes up to 70 bytes for each
    }

    def misfit(self, graph: Graph) -> str | None:
        has_classes = _places(graph, 1, "int64") and _places(graph, 1, "float")
        has_objects = _places(graph, 3) and (_places(graph, 2) or has_classes)
        is_known = has_objects and {"scale_factor"} <= set(graph.input_names) <= INPUTS
        return None if is_known else "the network's outputs are not objects with masks"

    def outputs_for(
        self,
        arrays: Arrays,
        histories: list[GeometryHistory] | None,
        network: Network,
        config: Config,
    ) -> Arrays:
        """The graph draws a mask of the whole picture for every candidate, however weak.

        So it is first told that the picture is small. That sketch is often all that is needed.
        """
        most, graph, is_raw = config["max_mask_pixels"], network.graph, config["output"] == "raw"
        size = histories[0][0][:2] if histories else (1, 1)
        pixels, may_paste = math.prod(size), _places(graph, 3)[1:] and not is_raw
        if pixels <= _PIXELS_OF_A_SKETCH or (pixels * _MOST_CANDIDATES <= most and not may_paste):
            return network.run(arrays)
        smaller = np.ceil(np.multiply(size, math.sqrt(_PIXELS_OF_A_SKETCH / pixels)))
        at, told = graph.input_names.index("scale_factor"), list(arrays)
        told[at] = (arrays[at] * (size / smaller)).astype("float32")
        found = _objects(sketch := network.run(told), graph)
        kept = best_objects(found.rows, config["threshold"])
        if may_paste and _can_paste(found, kept):
            return sketch
        if len(found.rows) * pixels > most:
            raise refuse(
                f"The network would draw {len(found.rows)} masks of {size[1]:,} x {size[0]:,} "
                f"pixels, and `max_mask_pixels` in model_config is {most:,}. Send a smaller picture"
                + (", or ask for output='results'." if is_raw else ".")
            )
        return network.run(arrays)

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        if batch.shape[0] > 1:
            raise refuse("An instance segmenter takes pictures, or the tensors of one picture.")
        rows, drawn, small = _objects(batch.outputs, graph)
        size = batch.histories[0][0][:2] if batch.histories else drawn.shape[1:]
        kept = best_objects(rows, config["threshold"], drawn.shape[1:])
        if config["mask_format"] == "array" and len(kept) * math.prod(size) > (
            most := config["max_mask_pixels"]
        ):
            raise refuse(
                f"{len(kept)} masks of {size[1]:,} x {size[0]:,} pixels are past `max_mask_pixels` "
                f"in model_config, which is {most:,}. Ask for mask_format='rle' or 'png'."
            )
        found, made = rows[kept].reshape(-1, 6).astype("float64"), []
        for at, row in zip(kept, found, strict=True):
            if small is None or drawn.shape[1:] == size:
                mask = (drawn[at] == 1).view("uint8")
            else:
                row[2:] *= np.tile(np.divide(size, drawn.shape[1:])[::-1], 2)
                mask = _pasted(small[at], row[2:], size)
            made.append(masks.encoded(mask, config["mask_format"] or "rle"))
        yield record_of(found, graph, size) | {"masks": made}

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        if config["output"] != "results":
            return super().output_schema(graph, config)
        mask: Any = masks.encoded(np.ones((1, 1), "uint8"), config["mask_format"] or "rle")
        return schema_of(self.example | {"masks": [mask]})
