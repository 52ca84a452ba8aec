"""Measures gradients and weights on their device, and changes neither."""

from typing import Any

import numpy as np
import paddle

from .paddle_autograd import first_nodes, is_leaf
from .paddle_core import is_half, local, to_numpy


def are_readable() -> bool:
    return paddle.in_dynamic_mode()


def parameters_of(optimizer: Any) -> list[Any]:
    given = optimizer._parameter_list or ()
    return [p for each in given for p in (each["params"] if isinstance(each, dict) else [each])]


def leaves_of(loss: Any) -> list[Any]:
    """The nodes of its graph that stand for parameters. The backward pass must be yet to come."""
    return first_nodes(loss, is_leaf)


def trains_any(optimizer: Any, leaves: list[Any]) -> bool:
    reached = set(map(id, leaves))
    return any(id(parameter.grad_fn) in reached for parameter in parameters_of(optimizer))


def is_copy(parameter: Any) -> bool:
    return "_deepcopy_" in parameter.name


def is_copy_of(parameter: Any, optimizer: Any) -> bool:
    """Whether `copy.deepcopy` made it from one of the optimizer's, which its name tells."""
    original, mark, _ = parameter.name.partition("_deepcopy_")
    # Under `unique_name.guard`, its prefix stands between the two.
    return bool(mark) and any(original.startswith(each.name) for each in parameters_of(optimizer))


def _gradients(parameter: Any) -> Any:
    """Dense ones, or None."""
    found = getattr(parameter, "main_grad", None)  # mixed precision keeps them here, as float32
    if (found := parameter._grad_ivar() if found is None else found) is None:
        return None
    found = local(found)
    if found.is_selected_rows():  # of a sparse embedding, where a row may come several times
        merged = paddle.nn.clip.merge_selected_rows(found)
        return paddle.nn.clip.get_tensor_from_selected_rows(merged)
    return found if found._is_initialized() else None


def square(tensor: Any) -> Any:
    """The square of its norm, as float32 of the shape [1]."""
    tensor = local(tensor).detach()
    # The kernel that clipping uses. `linalg.norm` is 50 times slower on a CPU, and less exact.
    result = paddle._C_ops.squared_l2_norm(tensor.astype("float32") if is_half(tensor) else tensor)
    return result.astype("float32").reshape([1])


def gradients_square(parameter: Any) -> Any:
    found = _gradients(parameter)
    return paddle.zeros([1], "float32") if found is None else square(found)


def sums(groups: list[list[Any]]) -> Any:
    """One tensor with the sum of each group of squares."""
    return paddle.concat([paddle.add_n(group) for group in groups])


def is_finite(tensor: Any) -> bool:
    tensor = tensor.astype("float32") if is_half(tensor := local(tensor)) else tensor
    return bool(np.isfinite(to_numpy(tensor)).all())


def has_finite_gradients(parameter: Any) -> bool:
    return (found := _gradients(parameter)) is None or is_finite(found)
