"""Tells the tensors of Paddle's auto-parallel API that one rank cannot read alone.

Reading or printing one starts a collective operation, in which the other ranks never join us.
"""

import sys
from typing import Any

REASON = "split between ranks"
_PLAIN = {int, float, bool, str}


class SplitTensorError(ValueError):
    def __init__(self, *_: object) -> None:
        super().__init__(f"The tensor is {REASON}. Gather it with paddle.distributed.reshard.")


def is_distributed(value: Any) -> bool:
    tensor = getattr(sys.modules.get("paddle"), "Tensor", None)
    is_tensor = tensor is not None and issubclass(type(value), tensor)
    return is_tensor and getattr(value, "is_dist", bool)()  # which propeller's Paddle lacks


def is_split(value: Any, *, rows_suffice: bool = False) -> bool:
    """Whether it is sharded, is a partial sum, or lies on other ranks alone."""
    if not is_distributed(value):
        return False
    mesh = value.process_mesh
    if sys.modules["paddle"].distributed.get_rank() not in mesh.process_ids:
        return True
    # On Paddle 2, `placements` calls a sharded parameter replicated once it has been updated.
    mapping = value.dist_attr.dims_mapping if hasattr(value, "dist_attr") else []
    return any(axis >= 0 and mesh.shape[axis] > 1 for axis in mapping[rows_suffice:]) or any(
        size > 1 and not (placement.is_replicated() or (rows_suffice and placement.is_shard(0)))
        for size, placement in zip(mesh.shape, value.placements, strict=False)
    )


def holds_split(value: Any, *, rows_suffice: bool = False) -> bool:
    """As `is_split`, also for what is inside lists, tuples and dictionaries."""
    waiting, seen = [value], set()
    while waiting:
        if isinstance(each := waiting.pop(), (dict, list, tuple)):
            parts = each.values() if isinstance(each, dict) else each
            if id(each) not in seen and not _PLAIN.issuperset(map(type, parts)):
                seen.add(id(each))
                waiting += parts
        elif is_split(each, rows_suffice=rows_suffice):
            return True
    return False


def require_whole(value: Any) -> None:
    if is_split(value):
        raise SplitTensorError
