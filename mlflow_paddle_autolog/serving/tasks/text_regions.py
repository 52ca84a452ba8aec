"""Where a picture has text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from .. import transforms
from ..batches import Batch
from ..config import Config
from ..graphs import Graph
from .records import Decoding, Record


@dataclass(frozen=True)
class TextRegions(Decoding):
    name, outputs = "text-regions", ("raw", "results")
    example: ClassVar[Record] = {"polygons": [[[0]]], "scores": [0.0]}

    decoding: dict[str, Any]  # the settings of PaddleOCR's DBPostProcess

    def refusal(self, output: str, graph: Graph) -> str:
        return f"A text detector gives polygons, not {output}. Ask for output='results'."

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        settings = {**self.decoding, "box_thresh": config["threshold"]}
        for row, chances in enumerate(batch.outputs[0]):
            size = batch.histories[row][0][:2] if batch.histories else chances.shape[1:]
            polygons, scores = transforms.text_polygons(chances, size, settings)
            yield {"polygons": polygons, "scores": scores}
