"""Carries large weights past paddle2onnx, which fails above 2 GB and copies them many times.

It gets a graph that takes them as inputs. They are then copied straight into the ONNX graph.
"""

from pathlib import Path
from typing import IO, Any

from ..internals.paddle_json_graph import JsonGraph
from ..internals.paddle_weights_file import read_part, tensors_in
from .messages import NotExportable

Spans = dict[str, tuple[int, int]]  # the offset and size of each weight in Paddle's file

_LARGE = 2**16  # bytes; the converter may need the values of smaller ones, such as of shapes
_LARGEST_FILE = 2 * 10**9  # protocol buffers end at 2 GiB
_ALIGNMENT, _CHUNK = 2**16, 2**24


def _copy(source: IO[bytes], start: int, end: int, target: IO[bytes]) -> None:
    for at in range(start, end, _CHUNK):
        target.write(read_part(source, at, min(_CHUNK, end - at)))


def take_out(graph: JsonGraph, weights: Path, rest: Path) -> Spans:
    """Make inputs of the graph's large weights, and write the others into the file `rest`."""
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


def put_back(model: Any, large: Spans, weights: Path, data: Path) -> None:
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
