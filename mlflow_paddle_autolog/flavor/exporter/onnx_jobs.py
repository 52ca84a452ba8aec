"""What the exporter does to turn a Paddle graph into an ONNX graph, and to prove it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...internals import onnx_converter, paddle_tracing
from ...internals.paddle_json_graph import JsonGraph
from ..runtime.engines import Arrays, agree
from ..runtime.graphs import open_graph
from ..runtime.onnx_engine import OnnxEngine
from ..runtime.paddle_engines import PlainEngine
from ..runtime.pickles import open_pickle
from ..sample import Sample
from . import checks
from .circumstances import as_in_training_process
from .live import LiveNetwork, first_accepted
from .messages import Disagrees, NetworkCopy


@dataclass
class Conversion:
    prefix: Path  # of the Paddle graph
    target: Path
    scratch: Path

    @property
    def log(self) -> Path:
        return self.scratch / "converter.log"

    @property
    def translated(self) -> Path:
        return self.scratch / "translated"

    def file(self, suffix: str) -> Path:
        """The graph or its weights, in Paddle 3's format."""
        is_current = self.prefix.with_suffix(".json").exists()
        return (self.prefix if is_current else self.translated).with_suffix(suffix)


def prepare(conversion: Conversion) -> list[str]:
    """Returns the operators that the converter does not seem to know."""
    if not conversion.file(".json").exists():
        onnx_converter.write_as_json(conversion.prefix, conversion.translated)
    return onnx_converter.unknown_among(JsonGraph(conversion.file(".json")).operators())


def _write(graph: JsonGraph, conversion: Conversion, target: Path) -> None:
    graph.narrow_doubles()  # the converter misreads them, some without an error
    graph.free_batch_size()  # Paddle's plain graph overlooks a fixed one
    graph.write(edited := conversion.scratch / "edited.json")
    onnx_converter.convert(edited, conversion.file(".pdiparams"), target, conversion.log)
    if "log_softmax" in graph.operators():
        onnx_converter.bound_log_softmax(target)


def convert(conversion: Conversion, output_names: list[str]) -> None:
    (graph := JsonGraph(conversion.file(".json"))).name_outputs(output_names)
    _write(graph, conversion, conversion.target)


def check_against_network(conversion: Conversion, copy: NetworkCopy, sample: Sample) -> None:
    with as_in_training_process(copy):
        live = LiveNetwork(open_pickle(copy.prefix), sample)
        checks.compare(OnnxEngine(conversion.target, sample.names).run, live, same_kernels=False)


def check_against_graph(conversion: Conversion, candidates: list[Sample]) -> None:
    with paddle_tracing.leaving_nothing(conversion.scratch):
        live = first_accepted(open_graph(conversion.prefix), candidates)
        engine = OnnxEngine(conversion.target, live.sample.names)
        checks.compare(engine.run, live, same_kernels=False)


@contextmanager
def _showing_values(
    conversion: Conversion, names: list[str], taken_by: str
) -> Iterator[tuple[list[str], PlainEngine, OnnxEngine]]:
    """Yield both graphs with inner tensors as their outputs, and the operator behind each."""
    graph, prefix = JsonGraph(conversion.file(".json")), conversion.scratch / "inner"
    graph.replace_outputs(values := graph.float_values(taken_by))
    graph.write(prefix.with_suffix(".json"))
    weights, beside = conversion.file(".pdiparams"), prefix.with_suffix(".pdiparams")
    if weights.exists() and not beside.exists():
        (shutil.copyfile if os.name == "nt" else os.symlink)(weights, beside)
    _write(graph, conversion, target := prefix.with_suffix(".onnx"))
    with paddle_tracing.leaving_nothing(conversion.scratch):
        plain = PlainEngine(open_graph(prefix))
        yield [value.operator for value in values], plain, OnnxEngine(target, names)


def first_wrong_operator(conversion: Conversion, sample: Sample, taken_by: str = "") -> str | None:
    """The first whose result differs, among those that operators named like `taken_by` read."""
    if not JsonGraph(conversion.file(".json")).float_values(taken_by):
        return None
    with _showing_values(conversion, sample.names, taken_by) as (operators, plain, converted):
        results = zip(
            operators, converted.run(sample.arrays), plain.run(sample.arrays), strict=True
        )
        return next((name for name, one, other in results if not agree([one], [other])), None)


def check_detector(conversion: Conversion, pictures: list[Sample]) -> None:
    """As boxes come in no fixed order, and values far from a picture's give arbitrary ones."""
    with paddle_tracing.leaving_nothing(conversion.scratch):
        plain = PlainEngine(open_graph(conversion.prefix))
        converted = OnnxEngine(conversion.target, pictures[0].names)
        for picture in pictures:
            found: Arrays = converted.run(picture.arrays)
            if not checks.are_same_boxes(found[0], plain.run(picture.arrays)[0]):
                raise Disagrees("its graph finds other boxes than it does", picture)
    # A good detector finds nothing in a made-up picture, so its candidates are compared as well.
    if first_wrong_operator(conversion, pictures[0], taken_by="nms"):
        raise Disagrees("its graph scores boxes otherwise than it does", pictures[0])
