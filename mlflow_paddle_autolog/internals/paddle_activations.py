"""Finds whether a network ends in a softmax or a sigmoid, from Paddle's record of its steps."""

import re
from collections.abc import Iterator
from typing import Any

from .paddle_nodes import name_of, node_of

# After these, probabilities are still probabilities.
_TRANSPARENT = re.compile(
    "reshape|squeeze|flatten|transpose|cast|assign|shadow_output|scale"
    "|slice|split|gather|index|concat|stack|combine|clip"
)


def _activation(names_backwards: Iterator[str]) -> str | None:
    last = next((name for name in names_backwards if not _TRANSPARENT.search(name)), None)
    return last if last in ("softmax", "sigmoid") else None


def _of_gradients(node: Any) -> Iterator[str]:
    while node is not None:
        yield name_of(node)
        node = next(iter(node.next_functions), None)


def of_tensor(tensor: Any) -> str | None:
    """For an output that was computed with gradients."""
    return _activation(_of_gradients(node_of(tensor)))


def _of_paddle_3(value: Any) -> Iterator[str]:
    while (operation := value.get_defining_op()) is not None and operation.num_operands():
        yield operation.name().rpartition(".")[2].rstrip("_")
        value = operation.operand_source(0)


def _of_paddle_2(block: Any, name: str) -> Iterator[str]:
    for operation in reversed(block.ops):
        if name in operation.output_arg_names:
            yield operation.type
            name = next(iter(operation.input("X")), "") if "X" in operation.input_names else ""


def of_graph(layer: Any) -> str | None:
    """For the first output of a layer that `paddle.jit.load` has returned."""
    holder = layer._get_program_holder()
    if hasattr(holder, "output_vars"):
        return _activation(_of_paddle_3(holder.output_vars[0])) if holder.output_vars else None
    name = holder.output_descs[0].name() if holder.output_descs else ""
    return _activation(_of_paddle_2(layer.program().global_block(), name))
