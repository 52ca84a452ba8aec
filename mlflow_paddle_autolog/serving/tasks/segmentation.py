"""One class for each pixel."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from .. import geometry, masks
from ..batches import Batch
from ..config import Config, Setting
from ..graphs import Graph
from .base import is_channels_last
from .multiclass import class_names, gives_logits, sigmoid
from .tensors import Tensors

NO_CLASS = -1  # in a mask, where the transform cropped the picture


class Segmentation(Tensors):
    name = "segmentation"
    outputs = ("raw", "labels", "results")
    settings: ClassVar[Mapping[str, Setting]] = {**Tensors.settings, **masks.SETTINGS}

    def misfit(self, graph: Graph) -> str | None:
        taken, given = graph.picture_input["shape"], graph.scores["shape"]
        is_right = (not taken or len(taken) == 4) and (not given or len(given) in (3, 4))
        return (
            None if is_right else f"the network makes {given} of {taken}, and no map of a picture"
        )

    def mask(self, planes: Iterator[np.ndarray], graph: Graph, config: Config) -> np.ndarray:
        """`planes` lie over the picture. They come one at a time, since a picture may be large."""
        highest = next(planes)
        if highest.dtype.kind != "f":
            return highest
        mask, index = np.zeros(highest.shape, "int32"), 0
        for index, plane in enumerate(planes, 1):
            mask[plane > highest] = index
            highest = np.maximum(highest, plane)
        mask[np.isnan(highest)] = NO_CLASS
        return mask if index else self.above_threshold(highest, graph, config)

    def above_threshold(self, plane: np.ndarray, graph: Graph, config: Config) -> np.ndarray:
        chance = sigmoid(np.nan_to_num(plane)) if gives_logits(graph, config) else plane
        return np.where(np.isnan(plane), NO_CLASS, chance > config["threshold"]).astype("int32")

    def classes_in(self, mask: np.ndarray) -> np.ndarray:
        return np.unique(mask[mask != NO_CLASS])

    def encoded(self, mask: np.ndarray, form: str) -> Any:
        if form == "png":
            return masks.as_png(mask)
        ids = self.classes_in(mask).tolist()
        return [{"class_id": each, **masks.as_rle(mask == each)} for each in ids]

    def _planes(self, batch: Batch, row: int, graph: Graph) -> Iterator[np.ndarray]:
        scores, is_last = batch.outputs[graph.scored][row], is_channels_last(graph)
        size = geometry.Change(batch.shape[2 - is_last], batch.shape[3 - is_last])
        history = [*(batch.histories[row] if batch.histories else ()), size]
        if scores.ndim == 2 or is_last:
            scores = np.moveaxis(np.atleast_3d(scores), 2, 0)
        kind, fill = ("float32", np.nan) if scores.dtype.kind == "f" else ("int32", NO_CLASS)
        return (geometry.undo(plane.astype(kind), history, fill) for plane in scores)

    def _answer_for(self, mask: np.ndarray, graph: Graph, config: Config) -> Any:
        is_array = (form := config["mask_format"]) in (None, "array")
        if config["output"] == "labels":
            return mask if is_array else self.encoded(mask, form)
        present = self.classes_in(mask)
        return {
            "mask": mask.tolist() if is_array else self.encoded(mask, form),
            "labels": class_names(graph, present.max(initial=0) + 1)[present].tolist(),
            "class_ids": present.tolist(),
        }

    def postprocess(self, batch: Batch, graph: Graph, config: Config) -> Any:
        planes = (self._planes(batch, row, graph) for row in range(batch.shape[0]))
        return [self._answer_for(self.mask(each, graph, config), graph, config) for each in planes]
