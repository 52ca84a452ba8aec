"""Looks at a PaddleTS network and its batches without changing them."""

from collections import UserDict
from copy import copy
from typing import Any

import paddle


class WatchedBatch(UserDict[str, Any]):
    """Notes which entries a network reads. Its model need not ask for the others."""

    def __init__(self, batch: dict[str, Any]) -> None:
        super().__init__(batch)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def view_of(network: Any) -> Any:
    """Another object with its layers and weights, which can be made fit for an export."""
    refresh(view := object.__new__(type(network)), network)
    return view


def refresh(view: Any, network: Any) -> None:
    """Take over the network's attributes as they are now."""
    held = {name: value for name, value in vars(network).items() if name != "forward"}
    # Paddle overlooks the layers in a plain list, and then cannot export them.
    overlooked = {
        f"{name}_{place}": layer
        for name, value in held.items()
        for place, layer in enumerate(value if isinstance(value, list) else ())
        if isinstance(layer, paddle.nn.Layer) and layer not in network.sublayers()
    }
    if overlooked:  # adding them must leave the network's own table of layers as it is
        held = {name: copy(v) if isinstance(v, dict) else v for name, v in held.items()}
    vars(view).update(held)
    for name, layer in overlooked.items():
        view.add_sublayer(name, layer)
