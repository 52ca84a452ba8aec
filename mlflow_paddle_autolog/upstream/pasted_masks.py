"""Adds to Mask R-CNN's graph one more output: the small masks that it pastes into the picture.

PaddleDetection pastes them with `grid_sample`, which gets them through a slice and a new axis.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .paddle_graph_files import JsonGraph

Maker = Callable[[Any], tuple[str, Any]]  # of a value: the operator, and its first input


def _before_pasting(given: Any, maker: Maker) -> Any:
    operator, value = maker(given)
    if not operator.startswith("unsqueeze"):
        return None
    while (made := maker(value))[0] in ("slice", "strided_slice"):
        value = made[1]
    return value


def _in_json(file: Path) -> None:
    graph = JsonGraph(file)
    for given in graph.first_inputs_of("grid_sample")[-1:]:
        if graph.add_output(_before_pasting(given, graph.maker()), "small_masks"):
            graph.write(file)


def _in_protocol_buffer(file: Path) -> None:
    from paddle.base.proto import framework_pb2

    def first_input(operation: Any) -> str | None:
        named = (each for each in operation.inputs if each.parameter in ("X", "Input"))
        return next((name for each in named for name in each.arguments), None)

    program = framework_pb2.ProgramDesc.FromString(file.read_bytes())
    operations, top = [op for block in program.blocks for op in block.ops], program.blocks[0]
    makers = {
        name: (op.type, first_input(op))
        for op in operations
        for output in op.outputs
        for name in output.arguments
    }
    for given in [first_input(op) for op in operations if op.type == "grid_sampler"][-1:]:
        value = _before_pasting(given, lambda name: makers.get(name, ("", None)))
        if any(variable.name == value for variable in top.vars):
            fetches = [op for op in top.ops if op.type == "fetch"]
            (added := top.ops.add()).CopyFrom(fetches[-1])
            added.inputs[0].arguments[0] = value
            next(each for each in added.attrs if each.name == "col").i = len(fetches)
            file.write_bytes(program.SerializeToString())


def add_small_masks(file: Path) -> None:
    """A graph that makes its masks in another way stays as it is."""
    (_in_json if file.suffix == ".json" else _in_protocol_buffer)(file)
