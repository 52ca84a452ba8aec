"""What the exporter does to turn a Paddle graph into an ONNX graph, and to prove it."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from ..serving.engines import agree
from ..serving.graphs import graph_inputs, open_graph
from ..serving.onnx_engine import OnnxEngine
from ..serving.paddle_engines import PlainEngine
from ..serving.pickles import open_pickle
from ..upstream import onnx_converter, paddle_tracing
from ..upstream.paddle_graph_files import JsonGraph, read_part, tensors_in
from . import checks, onnx_repairs
from .job_environment import as_in_training_process
from .messages import Disagrees, NetworkCopy, NotExportable
from .sample import Sample
from .tried import TriedNetwork, first_accepted

Spans = dict[str, tuple[int, int]]  # the offset and size of each weight in Paddle's file

_LARGE = 2**16  # bytes; the converter may need the values of smaller ones, such as of shapes
_LARGEST_FILE = 2 * 10**9  # protocol buffers end at 2 GiB
_ALIGNMENT, _CHUNK = 2**16, 2**24


def _copy(source: IO[bytes], start: int, end: int, target: IO[bytes]) -> None:
    for at in range(start, end, _CHUNK):
        target.write(read_part(source, at, min(_CHUNK, end - at)))


def take_weights_out(graph: JsonGraph, weights: Path, rest: Path) -> Spans:
    """Make inputs of the graph's large weights, and write the others into the file `rest`.

    paddle2onnx fails above 2 GB, and copies weights many times.
    """
    large: Spans = {}
    with open(weights, "rb") as source, open(rest, "wb") as target:
        start, names, spans = 0, graph.weight_names(), list(tensors_in(source))
        if len(names) != len(spans):
            raise NotExportable(f"its graph has {len(names)} weights, and their file {len(spans)}")
        for name, (offset, size) in zip(names, spans, strict=True):
            if size >= _LARGE:
                large[name] = offset, size
            else:
                _copy(source, start, offset + size, target)
            start = offset + size
    graph.make_inputs_of(large)
    return large


def put_weights_back(model: Any, large: Spans, weights: Path, data: Path) -> None:
    """Into the ONNX model or, if that would grow too large, into the file `data` beside it."""
    fits = model.ByteSize() + sum(size for _, size in large.values()) < _LARGEST_FILE
    for stand_in in [each for each in model.graph.input if each.name in large]:
        kind, (offset, size) = stand_in.type.tensor_type, large[stand_in.name]
        shape = [dimension.dim_value for dimension in kind.shape.dim]
        tensor = model.graph.initializer.add(
            name=stand_in.name, data_type=kind.elem_type, dims=shape
        )
        model.graph.input.remove(stand_in)
        with open(weights, "rb") as source:
            if fits:
                tensor.raw_data = read_part(source, offset, size)
                continue
            with open(data, "ab") as target:
                target.write(bytes(-target.tell() % _ALIGNMENT))  # so that it can be mapped
                where = {"location": data.name, "offset": target.tell(), "length": size}
                _copy(source, offset, offset + size, target)
        tensor.data_location = tensor.EXTERNAL
        for key, value in where.items():
            tensor.external_data.add(key=key, value=str(value))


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
    import onnx

    weights, scratch = conversion.file(".pdiparams"), conversion.scratch
    edited, rest, light = (scratch / f"light.{kind}" for kind in ("json", "pdiparams", "onnx"))
    graph.narrow_doubles()  # the converter misreads them, some without an error
    graph.free_batch_size()  # Paddle's plain graph overlooks a fixed one
    lengths = graph.output_sequence_lengths()
    large = take_weights_out(graph, weights, rest) if weights.exists() else {}
    graph.write(edited)
    onnx_converter.convert(edited, rest, light, conversion.log)
    model = onnx.load(light)
    onnx_repairs.bound_log_softmax(model)
    onnx_repairs.refuse_unknown_classes(model)
    onnx_repairs.pass_sequence_lengths(model, lengths)
    if "floor_divide" in graph.operators():
        onnx_repairs.divide_integers_as_doubles(model)
    (data := Path(f"{target}.data")).unlink(missing_ok=True)
    put_weights_back(model, large, weights, data)
    target.write_bytes(model.SerializeToString())


def convert(conversion: Conversion, output_names: list[str]) -> None:
    (graph := JsonGraph(conversion.file(".json"))).name_outputs(output_names)
    _write(graph, conversion, conversion.target)


def check_against_network(conversion: Conversion, copy: NetworkCopy, sample: Sample) -> None:
    with as_in_training_process(copy):
        tried = TriedNetwork(open_pickle(copy.prefix), sample)
        checks.compare(OnnxEngine(conversion.target, sample.names).run, tried, "other")


def check_against_graph(conversion: Conversion, candidates: list[Sample]) -> None:
    with paddle_tracing.leaving_nothing(conversion.scratch):
        flat = [replace(sample, paths=None) for sample in candidates]
        tried = first_accepted(open_graph(conversion.prefix), flat)
        engine = OnnxEngine(conversion.target, tried.sample.names)
        checks.compare(engine.run, tried, "other")


def first_wrong_operator(conversion: Conversion, sample: Sample, taken_by: str = "") -> str | None:
    """The first whose result differs, among those that operators named like `taken_by` read.

    To see those results, both graphs are made again with them as their outputs.
    """
    graph, prefix = JsonGraph(conversion.file(".json")), conversion.scratch / "inner"
    if not (values := graph.float_values(taken_by)):
        return None
    graph.replace_outputs(values)
    graph.write(prefix.with_suffix(".json"))
    weights, beside = conversion.file(".pdiparams"), prefix.with_suffix(".pdiparams")
    if weights.exists() and not beside.exists():
        (shutil.copyfile if os.name == "nt" else os.symlink)(weights, beside)
    _write(graph, conversion, target := prefix.with_suffix(".onnx"))
    found = OnnxEngine(target, sample.names).run(sample.arrays)
    with paddle_tracing.leaving_nothing(conversion.scratch):
        layer, named = open_graph(prefix), dict(zip(sample.names, sample.arrays, strict=True))
        # A translated graph has its inputs in another order.
        expected = PlainEngine(layer).run([named[spec["name"]] for spec in graph_inputs(layer)])
    results = zip(values, found, expected, strict=True)
    return next(
        (value.operator for value, one, other in results if not agree([one], [other])), None
    )


def check_detector(conversion: Conversion, pictures: list[Sample]) -> None:
    """As boxes come in no fixed order, and values far from a picture's give arbitrary ones."""
    with paddle_tracing.leaving_nothing(conversion.scratch):
        plain = PlainEngine(open_graph(conversion.prefix))
        converted = OnnxEngine(conversion.target, pictures[0].names)
        for picture in pictures:
            if not checks.are_same_boxes(converted.run(picture.arrays), plain.run(picture.arrays)):
                raise Disagrees("its graph finds other boxes than it does", picture)
    # A good detector finds nothing in a made-up picture, so its candidates are compared as well.
    if first_wrong_operator(conversion, pictures[0], taken_by="nms"):
        raise Disagrees("its graph scores boxes otherwise than it does", pictures[0])
