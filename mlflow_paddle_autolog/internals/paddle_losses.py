"""Finds which loss a loop has computed, from Paddle's record of its steps."""

import re
from typing import Any

import paddle

from .paddle_activations import name_of
from .paddle_gradients import node_of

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
    seen, waiting, found = {}, [node_of(loss)], set()
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node  # while it is held, Paddle gives the same object again
            further = [each for each in node.next_functions if each is not None]
            if _COMBINING.fullmatch(name := name_of(node)):
                waiting += further
            elif any(any(each.next_functions) for each in further):
                found.add(_function_of(name, further))
    return found or {None}
