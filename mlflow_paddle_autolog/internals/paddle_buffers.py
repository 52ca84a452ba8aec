"""Paddle makes a buffer of each tensor that is assigned to a layer."""

from collections.abc import Callable, Mapping
from typing import Any


def with_fewer_buffers(
    state: Mapping[str, Any], is_kept: Callable[[str, Any], bool]
) -> dict[str, Any]:
    """A layer's state in which the other buffers are plain attributes."""
    buffers = state["_buffers"].copy()
    others = [name for name, tensor in buffers.items() if not is_kept(name, tensor)]
    return {**state, **{name: buffers.pop(name) for name in others}, "_buffers": buffers}
