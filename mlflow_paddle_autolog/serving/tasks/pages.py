"""The lines of text in pictures and documents: a detector finds them, and a recogniser reads."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.types import ColSpec, DataType, Schema

from .. import picture_input, transforms
from ..config import Config, Setting, count
from ..errors import refuse
from ..graphs import Graph
from ..networks import LoadedModel, Network
from ..ocr import documents
from ..ocr.lines import Line, reading_order
from ..pictures import BadPicture, Decoded
from .base import Task, schema_of
from .multiclass import Multiclass
from .records import Record
from .tensors import Tensors
from .text_lines import TextLines
from .text_regions import RESIZING, TextRegions, check_sides

RECOGNIZER, ORIENTATION = "recognizer", "orientation"  # the first network is the detector
_LINES_AT_ONCE = 6  # as in PaddleOCR, so that each line is padded as it is there
_LINE = {"page": 0, "text": "", "score": 0.0, "polygon": [[0]]}


@contextmanager
def _naming(row: int) -> Iterator[None]:
    try:
        yield
    except BadPicture as error:
        raise refuse(f"The document in row {row} {error}.") from None


def _results(task: Tensors, network: Network, pixels: Sequence[np.ndarray], config: Config) -> Any:
    _, batches = task.run([Decoded(each) for each in pixels], network, config)
    asked = config | {"output": "results"}
    return [each for batch in batches for each in task.postprocess(batch, network.graph, asked)]


@dataclass(frozen=True)
class Pages(Task):
    name, outputs = "pages", ("results", "labels")
    settings: ClassVar[Mapping[str, Setting]] = {
        **Task.settings,
        **{name: Tensors.settings[name] for name in ("batch_size", "max_pixels", "threshold")},
        **RESIZING,
        "max_pages": count(500),
        "pdf_scale": Setting(
            2,
            lambda v: isinstance(v, numbers.Real) and 0 < v < 100,  # type: ignore[operator]
            "a number between 0 and 100",
            True,
        ),
    }

    detector: TextRegions
    recognizer: TextLines
    upside_down: int = 1  # the class that says so, if there is a network for the orientation

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        given = picture_input.pictures_in(request, model.network.graph)
        if given is None or not len(given):
            raise refuse("A page reader takes one or more pictures, PDFs or TIFFs.")
        check_sides(config)
        for row, each in enumerate(given):  # so that no fault shows only after minutes of reading
            with _naming(row):
                document = documents.document(each, config)
                if row or type(document) is not documents.Picture:
                    document.check()
        records = [self._record(row, each, model, config) for row, each in enumerate(given)]
        return records if config["output"] == "results" else [each["text"] for each in records]

    def _record(self, row: int, given: Any, model: LoadedModel, config: Config) -> Record:
        lines: list[Record] = []
        with _naming(row):
            for number, page in enumerate(documents.document(given, config).pages()):
                try:
                    lines += [{"page": number, **each} for each in self._read(page, model, config)]
                except MlflowException as error:
                    raise BadPicture(f"fails on page {number}: {error}".rstrip(".")) from None
        return {"text": "\n".join(line["text"] for line in lines), "lines": lines}

    def _read(self, page: np.ndarray, model: LoadedModel, config: Config) -> list[Record]:
        [found] = _results(self.detector, model.network, [page], config)
        lines = [line for line in map(Line.around, found["polygons"]) if line.width * line.height]
        lines.sort(key=lambda line: (line.length / line.thickness, line.polygon[0][::-1]))
        step = _LINES_AT_ONCE if config["batch_size"] == "auto" else config["batch_size"]
        read: list[Record] = []
        for batch in (lines[at : at + step] for at in range(0, len(lines), step)):
            read += self._recognised(batch, page, model, config)
        kept = [
            (line, each) for line, each in zip(lines, read, strict=True) if each["text"].strip()
        ]
        order = reading_order([line for line, _ in kept], self.recognizer.right_to_left)
        return [kept[at][1] | {"polygon": kept[at][0].polygon} for at in order]

    def _recognised(
        self, lines: list[Line], page: np.ndarray, model: LoadedModel, config: Config
    ) -> list[Record]:
        """The last of the lines is the widest."""
        pixels = [line.cut_from(page) for line in lines]
        if network := model.networks.get(ORIENTATION):
            for at, found in enumerate(_results(Multiclass(), network, pixels, config)):
                if found["class_ids"][0] == self.upside_down:
                    lines[at].is_upside_down, pixels[at] = True, np.rot90(pixels[at], 2)
        images = (network := model.networks[RECOGNIZER]).graph.images or {}
        steps = transforms.padded_like(images["steps"], *pixels[-1].shape[:2])
        batched = Network(replace(network.graph, images=images | {"steps": steps}), network.engine)
        return _results(self.recognizer, batched, pixels, config)

    def input_schema(self, graph: Graph) -> Schema | None:
        return Schema([ColSpec(DataType.binary, "image")])

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        is_whole = config["output"] == "results"
        return schema_of({"text": "", "lines": [_LINE]} if is_whole else {"labels": ""})

    def requirements(self, graph: Graph) -> list[str]:
        return [*self.detector.requirements(graph), *documents.REQUIREMENTS]
