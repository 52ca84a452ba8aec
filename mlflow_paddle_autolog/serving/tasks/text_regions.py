"""Where a picture has text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ..batches import Batch
from ..config import Config, Setting, count, is_count, one_of
from ..engines import Arrays
from ..errors import refuse
from ..geometry import GeometryHistory
from ..graphs import Graph
from ..ocr import regions
from ..transforms import LONGEST_SIDE, Step
from .records import Decoding, Record

# Without a value, they are as in the model's step `text_resize`.
RESIZING = {
    "limit_side_len": Setting(None, lambda v: v is None or is_count(v), "a positive integer", True),
    "limit_type": one_of(None, "min", "max", "resize_long", is_param=True),
    "max_side_limit": count(LONGEST_SIDE),
}


def check_sides(config: Config) -> None:
    if (side := config["limit_side_len"]) and side > config["max_side_limit"]:
        raise refuse(
            f"`limit_side_len` is {side:,}, but no side may be longer than "
            f"{config['max_side_limit']:,} (`max_side_limit` in model_config)."
        )


def _as_asked(step: Step, config: Config) -> Step:
    if step["op"] != "text_resize":
        return step
    check_sides(config)
    own, side, kind = step["settings"], config["limit_side_len"], config["limit_type"]
    if side or kind:
        own = {
            "limit_side_len": side or own.get("limit_side_len") or own.get("resize_long", 736),
            "limit_type": kind or own.get("limit_type", "max" if "resize_long" in own else "min"),
        }
    return step | {"settings": own | {"max_side_limit": config["max_side_limit"]}}


@dataclass(frozen=True)
class TextRegions(Decoding):
    name, outputs = "text-regions", ("raw", "results")
    example: ClassVar[Record] = {"polygons": [[[0]]], "scores": [0.0]}
    settings: ClassVar[Mapping[str, Setting]] = {**Decoding.settings, **RESIZING}

    decoding: dict[str, Any]  # the settings of PaddleOCR's DBPostProcess

    def refusal(self, output: str, graph: Graph) -> str:
        return f"A text detector gives polygons, not {output}. Ask for output='results'."

    def requirements(self, graph: Graph) -> list[str]:
        return [*super().requirements(graph), *regions.REQUIREMENTS]

    def preprocess(
        self, request: Any, graph: Graph, config: Config
    ) -> tuple[int, Iterator[tuple[Arrays, list[GeometryHistory] | None]]]:
        if graph.images and graph.takes_pictures:
            steps = [_as_asked(step, config) for step in graph.images["steps"]]
            graph = replace(graph, images=graph.images | {"steps": steps})
        return super().preprocess(request, graph, config)

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        for row, (chances, *_) in enumerate(batch.outputs[0]):
            size = batch.histories[row][0][:2] if batch.histories else chances.shape
            found = list(regions.find(chances, size, self.decoding, config["threshold"]))
            yield {"polygons": [p for p, _ in found], "scores": [score for _, score in found]}
