"""Reads Paddle's record of a tensor's steps, to find its loss function or its last activation."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import paddle

# They weigh, select or add up a loss's terms.
_COMBINING = re.compile(
    "mean|meanall|sum|add|addn|scale|divscale|divide|multiply|sqrt"
    "|cast|reshape|squeeze|flatten|maskedselect"
)
_OF_A_DIFFERENCE = ("square", "pow", "abs")
# After these, probabilities are still probabilities.
_TRANSPARENT = re.compile(
    "reshape|squeeze|flatten|transpose|cast|assign|shadow_output|scale"
    "|slice|split|gather|index|concat|stack|combine|clip"
)


def node_of(tensor: Any) -> Any:
    """Its `grad_fn`. Each reading of that leaks a reference, which would keep the whole graph."""
    if (node := tensor.grad_fn) is not None:
        before = sys.getrefcount(node)
        is_leaked = tensor.grad_fn is node and sys.getrefcount(node) == before + 1
        for _ in range(2 if is_leaked else 0):  # one for each reading here
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def name_of(node: Any) -> str:
    """That of the operation whose gradient the node computes, in lower case."""
    return (node.name() if callable(node.name) else node.name).lower().partition("grad")[0]


def is_leaf(node: Any) -> bool:
    """Whether it stands for a parameter."""
    return not any(node.next_functions)


def first_nodes(tensor: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """The first wanted one on each way back. The backward pass must be yet to come."""
    seen, waiting, found = {}, [node_of(tensor)], []
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node  # while it is held, Paddle gives the same object again
            if is_wanted(node):
                found.append(node)
            else:
                waiting += node.next_functions
    return found


def _loss_function_of(name: str, further: list[Any]) -> Any:
    if name in ("sigmoidcrossentropywithlogits", "bceloss"):
        # Also after a sigmoid, which may be the loop's and not the network's.
        return paddle.nn.functional.binary_cross_entropy_with_logits
    is_distance = name in _OF_A_DIFFERENCE and name_of(further[0]) == "subtract"
    return paddle.nn.functional.mse_loss if is_distance or name == "huberloss" else None


def loss_functions_of(loss: Any) -> set[Any]:
    """For each of its terms, a function of Paddle's that means the same, or else None.

    A penalty on the weights themselves is no term. The backward pass must be yet to come.
    """
    found = set()
    for node in first_nodes(loss, lambda node: not _COMBINING.fullmatch(name_of(node))):
        further = [each for each in node.next_functions if each is not None]
        if not all(map(is_leaf, further)):
            found.add(_loss_function_of(name_of(node), further))
    return found or {None}


def _activation(names_backwards: Iterator[str]) -> str | None:
    last = next((name for name in names_backwards if not _TRANSPARENT.search(name)), None)
    return last if last in ("softmax", "sigmoid") else None


def _of_gradients(node: Any) -> Iterator[str]:
    while node is not None:
        yield name_of(node)
        node = next(iter(node.next_functions), None)


def activation_of_tensor(tensor: Any) -> str | None:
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


def activation_of_graph(layer: Any) -> str | None:
    """For the first output of a layer that `paddle.jit.load` has returned."""
    holder = layer._get_program_holder()
    if hasattr(holder, "output_vars"):
        return _activation(_of_paddle_3(holder.output_vars[0])) if holder.output_vars else None
    name = holder.output_descs[0].name() if holder.output_descs else ""
    return _activation(_of_paddle_2(layer.program().global_block(), name))
