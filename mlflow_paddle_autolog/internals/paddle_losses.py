"""Finds which loss a loop has computed, from Paddle's record of its steps."""

import re
from typing import Any

import paddle

from .paddle_nodes import first_nodes, is_leaf, name_of

# They weigh, select or add up a loss's terms.
_COMBINING = re.compile(
    "mean|meanall|sum|add|addn|scale|divscale|divide|multiply|sqrt"
    "|cast|reshape|squeeze|flatten|maskedselect"
)
_OF_A_DIFFERENCE = ("square", "pow", "abs")


def _function_of(name: str, further: list[Any]) -> Any:
    if name in ("sigmoidcrossentropywithlogits", "bceloss"):
        # Also after a sigmoid, which may be the loop's and not the network's.
        return paddle.nn.functional.binary_cross_entropy_with_logits
    is_distance = name in _OF_A_DIFFERENCE and name_of(further[0]) == "subtract"
    return paddle.nn.functional.mse_loss if is_distance or name == "huberloss" else None


def functions_of(loss: Any) -> set[Any]:
    """For each of its terms, a function of Paddle's that means the same, or else None.

    A penalty on the weights themselves is no term. The backward pass must be yet to come.
    """
    found = set()
    for node in first_nodes(loss, lambda node: not _COMBINING.fullmatch(name_of(node))):
        further = [each for each in node.next_functions if each is not None]
        if not all(map(is_leaf, further)):
            found.add(_function_of(name_of(node), further))
    return found or {None}
