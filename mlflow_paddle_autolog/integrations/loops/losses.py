"""Says which of a thread's backward passes belong to an optimizer's step."""

import math
from typing import Any, NamedTuple

from ...internals import paddle_core, paddle_gradients
from ...split_tensors import is_split

_MOST_PENDING = 10_000  # a script may call `backward` for something else, and never clear


class _Loss(NamedTuple):
    value: Any
    leaves: list[Any] | None  # of its graph, if that was walked


def _value_of(loss: Any) -> Any:
    if loss.is_dist():
        if is_split(loss):
            return loss.detach()  # never read: the training says why it is not logged
        loss = paddle_core.local(loss)
    if math.prod(loss.shape) != 1:  # `size` takes ten times as long
        loss = loss.detach().sum()  # whose gradient Paddle takes
    # On the host, a number is cheaper to keep than a tensor, and there is nothing to wait for.
    return loss.item() if loss.place.is_cpu_place() else loss.detach().astype("float32")


class Losses:
    """A loss goes to the next optimizer that steps, unless its graph shows that it is another's."""

    def __init__(self) -> None:
        self.pending: list[_Loss] = []
        self.are_tangled = False  # one has waited past another optimizer's step

    def add(self, loss: Any, *, is_traced: bool) -> None:
        leaves = paddle_gradients.leaves_of(loss) if is_traced or self.are_tangled else None
        self.pending.append(_Loss(_value_of(loss), leaves))
        del self.pending[:-_MOST_PENDING]

    def clear(self, *, only_spoilt: bool = False) -> None:
        """`only_spoilt` is for a loop that skips a batch, where not every loss may be cleared."""
        if not only_spoilt or any(type(v) is float and not math.isfinite(v) for v, _ in self.pending):
            self.pending = []

    def take(self, optimizer: Any) -> Any:
        """Their sum, or None."""
        pending, self.pending, total = self.pending, [], None
        for loss in pending:
            if loss.leaves and not paddle_gradients.trains_any(optimizer, loss.leaves):
                self.pending.append(loss)
                self.are_tangled = True
            elif total is None or is_split(loss.value):
                total = loss.value
            elif not is_split(total):
                total = total + loss.value
        return total
