"""The tensors that hold a network's state.

`state_dict` is no way to them: a hook or an override may cast, copy, rename or drop its entries, as
AMP's `save_dtype` does. Paddle's own `set_state_dict` does not use it either.
"""

from collections.abc import Collection
from typing import Any

import paddle

from .paddle_core import is_tensor


def tensors_of(network: paddle.nn.Layer) -> dict[str, Any]:
    """Its parameters and persistable buffers, and any other tensor that an override lists."""
    found = dict(network._state_dict_impl(use_hook=False))
    if getattr(network.state_dict, "__func__", None) is not paddle.nn.Layer.state_dict:
        known, again = set(map(id, found.values())), network.state_dict()
        for key, value in network.state_dict().items():
            is_kept = is_tensor(value) and again.get(key) is value  # and not made for the call
            if is_kept and id(value) not in known:
                found.setdefault(key, value)
    return found


def tensors_for(network: paddle.nn.Layer, keys: Collection[str]) -> dict[str, Any]:
    """As `tensors_of`, or as its `state_dict` renames and chooses them, if that gave these keys."""
    own = tensors_of(network)
    if not keys or all(key in keys for key in own):
        return own
    listed, known = dict(network.state_dict()), set(map(id, own.values()))
    fits = listed and all(key in keys and id(value) in known for key, value in listed.items())
    return listed if fits else own
