"""Reads and edits the files of a graph, whose layouts Paddle does not document."""

import json
import math
import re
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import IO, Any, NamedTuple

Node = dict[str, Any]

_PREFIX = "1."  # of the operators that compute, as opposed to those that hold a graph together
_INPUT, _OUTPUT, _WEIGHT = "1.data", "1.fetch", "p"
# Their numbers stand for values of any type, so they were always doubles.
_CONSTANTS = ("1.full", "1.assign_value")
# Before each tensor: two versions, a count of sequence levels, and the size of its description.
_TENSOR_HEADER = struct.Struct("<IQIi")
_BYTES_BY_TYPE = {0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1, 22: 2, 23: 8, 24: 16}


class Value(NamedTuple):
    """A tensor in the graph."""

    operator: str  # that computes it
    node: Node


def _attribute(operation: Node, name: str) -> Node:
    return next(each["AT"] for each in operation["A"] if each["N"] == name)


def _settings(**typed_values: tuple[str, Any]) -> list[Node]:
    return [{"N": name, "AT": {"#": kind, "D": v}} for name, (kind, v) in typed_values.items()]


def _operation(name: str, settings: list[Node], inputs: list[Node], output: Node) -> Node:
    return {"#": name, "A": settings, "I": [{"%": v["%"]} for v in inputs], "O": [output], "OA": []}


def _nodes_in(node: Any) -> Iterator[Node]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, (dict, list)):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _nodes_in(part)


def _operations_in(regions: list[Node]) -> Iterator[Node]:
    for operation in (op for region in regions for part in region["blocks"] for op in part["ops"]):
        yield operation
        yield from _operations_in(operation.get("regions", []))


def _dtype_of(kind: Node) -> str:
    """Such as "float32" for "0.t_f32"."""
    words = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}
    return re.sub(r"^[a-z]+(?=\d)", lambda m: words.get(m[0], m[0]), kind["#"].removeprefix("0.t_"))


def _is_float_tensor(node: Node) -> bool:
    kind = node.get("TT", {})
    return kind.get("#") == "0.t_dtensor" and kind["D"][0]["#"].startswith("0.t_f")


class JsonGraph:
    def __init__(self, path: Path) -> None:
        self._whole = json.loads(path.read_bytes())
        self._regions = self._whole["program"]["regions"]
        self._top: list[Node] = self._regions[0]["blocks"][0]["ops"]
        self._last_id = 0  # of its values, once one has been added

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self._whole), encoding="ascii")

    def _computing(self) -> list[Node]:
        """Its operations, among them those in branches and loops."""
        found = (op for op in _operations_in(self._regions) if op["#"].startswith(_PREFIX))
        return [op for op in found if op["#"] not in (_INPUT, _OUTPUT) and "regions" not in op]

    def operators(self) -> set[str]:
        return {operation["#"].removeprefix(_PREFIX) for operation in self._computing()}

    def narrow_doubles(self) -> None:
        """Store settings such as a slope or a scale as floats, as Paddle did before 3.3."""
        for operation in self._computing():
            for node in () if operation["#"].startswith(_CONSTANTS) else _nodes_in(operation["A"]):
                if node.get("#") == "0.a_f64":
                    node["#"] = "0.a_f32"

    def free_batch_size(self) -> None:
        for operation in (op for op in self._top if op["#"] == _INPUT):
            if shape := operation["O"][0]["TT"]["D"][1]:
                shape[0] = -1
                _attribute(operation, "shape")["D"] = shape

    def weight_names(self) -> list[str]:
        """Those in the weights' file, in its order. It lacks an RNN's random state."""
        stored = (op for op in self._top if op["#"] == _WEIGHT and op["OA"][0])
        return sorted({operation["A"][3] for operation in stored})

    def make_inputs_of(self, weights: Collection[str]) -> None:
        for place, operation in enumerate(self._top):
            if operation["#"] == _WEIGHT and (name := operation["A"][3]) in weights:
                kind, shape = operation["O"]["TT"]["D"][:2]
                settings = _settings(
                    name=("0.a_str", name),
                    shape=("1.a_intarray", shape),
                    dtype=("1.a_dtype", _dtype_of(kind)),
                    place=("1.a_place", [0, 0, ""]),
                )
                self._top[place] = _operation(_INPUT, settings, [], operation["O"])

    def name_outputs(self, names: Sequence[str]) -> None:
        for operation, name in zip(self._outputs(), names, strict=True):
            _attribute(operation, "name")["D"] = name

    def _outputs(self) -> list[Node]:
        return [operation for operation in self._top if operation["#"] == _OUTPUT]

    def float_values(self, taken_by: str = "") -> list[Value]:
        """The computed tensors, in order, that operators with `taken_by` in their name read."""
        readers = (op for op in self._top if taken_by in op["#"])
        read = {each["%"] for operation in readers for each in operation.get("I", ())}
        return [
            Value(operation["#"].removeprefix(_PREFIX), node)
            for operation in self._top
            if operation["#"].startswith(_PREFIX)
            and not operation["#"].startswith((_INPUT, *_CONSTANTS))
            for node in operation["O"]
            if node["%"] in read and _is_float_tensor(node)
        ]

    def _new_value(self, like: Node) -> Node:
        self._last_id = 1 + (self._last_id or max(n.get("%", 0) for n in _nodes_in(self._regions)))
        return deepcopy(like) | {"%": self._last_id}

    def _add_output(self, value: Node, name: str, place: int) -> None:
        settings = _settings(name=("0.a_str", name), col=("0.a_i32", place))
        self._top.append(_operation(_OUTPUT, settings, [value], self._new_value(value)))

    def first_inputs_of(self, operator: str) -> list[int]:
        return [op["I"][0]["%"] for op in self._computing() if op["#"] == _PREFIX + operator]

    def maker(self) -> Callable[[int], tuple[str, int | None]]:
        """Tells of a value which operator computes it, and from what first input."""
        makers = {
            node["%"]: (op["#"].removeprefix(_PREFIX), op["I"][0]["%"])
            for op in self._computing()
            for node in op["O"]
            if op["I"]
        }
        return lambda value: makers.get(value, ("", None))

    def add_output(self, value: int | None, name: str) -> bool:
        """False for a value that exists only inside a branch or a loop."""
        given = (node for op in self._top if op["#"] != _WEIGHT for node in op["O"])
        if found := next((node for node in given if node["%"] == value), None):
            self._add_output(found, name, len(self._outputs()))
        return bool(found)

    def replace_outputs(self, values: Sequence[Value]) -> None:
        self._top[:] = [operation for operation in self._top if operation["#"] != _OUTPUT]
        for place, value in enumerate(values):
            self._add_output(value.node, f"value_{place}", place)

    def output_sequence_lengths(self) -> list[str | None]:
        """Add as outputs the lengths that RNNs take, in int32. Returns a name for each layer."""
        names: list[str | None] = []
        for rnn in [operation for operation in self._top if operation["#"] == "1.rnn"]:
            name, given = None, rnn["I"][3]
            if given["%"]:
                name, kind = f"lengths.{len(names)}", [{"#": "0.t_i32"}, [-1], "NCHW", [], 0]
                lengths = self._new_value({"TT": {"#": "0.t_dtensor", "D": kind}})
                cast = _operation(
                    "1.cast", _settings(dtype=("1.a_dtype", "int32")), [given], lengths
                )
                self._top.insert(self._top.index(rnn), cast)
                self._add_output(lengths, name, len(self._outputs()))
            names += [name] * _attribute(rnn, "num_layers")["D"]
        return names


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def tensors_in(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Offsets and sizes in a `.pdiparams` file, by the order of the names, as far as understood."""
    end = 0
    while len(header := read_part(file, end, _TENSOR_HEADER.size)) == _TENSOR_HEADER.size:
        _, levels, _, length = _TENSOR_HEADER.unpack(header)
        # A protocol buffer, in which each number follows its tag: the type, and then the shape.
        numbers = list(_varints(file.read(length)))[1::2] if not levels and length > 0 else []
        if not numbers or numbers[0] not in _BYTES_BY_TYPE:
            return
        offset, size = file.tell(), math.prod(numbers[1:]) * _BYTES_BY_TYPE[numbers[0]]
        end = offset + size
        yield offset, size


def is_cut_off(weights: Path) -> bool:
    with open(weights, "rb") as file:
        return max(map(sum, tensors_in(file)), default=0) > weights.stat().st_size


def read_part(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
