"""Any number of classes for each pixel: a mask of zeros and ones for each class."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import masks
from ..config import Config
from ..graphs import Graph
from .segmentation import Segmentation


class MultilabelSegmentation(Segmentation):
    name = "multilabel-segmentation"

    def mask(self, planes: Iterator[np.ndarray], graph: Graph, config: Config) -> np.ndarray:
        chosen = (
            p if p.dtype.kind != "f" else self.above_threshold(p, graph, config) for p in planes
        )
        return np.stack([plane.astype("int8") for plane in chosen])

    def classes_in(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero((mask == 1).any(axis=(1, 2)))

    def encoded(self, mask: np.ndarray, form: str) -> Any:
        if form == "png":
            return list(map(masks.as_png, mask))
        return [{"class_id": at, **masks.as_rle(plane == 1)} for at, plane in enumerate(mask)]
