"""For a network that takes one dictionary, as PaddleTS's do. A graph takes tensors."""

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


def taking_tensors(network: Any) -> Any:
    """A view of the network, with its layers and weights, that takes `input_names` by position.

    Unlike a layer around the network, it keeps the weights' keys.
    """
    kind = type(network)

    # Paddle exports no function that takes `*tensors`. PaddleTS has seven inputs at most.
    def forward(self, a, b=None, c=None, d=None, e=None, f=None, g=None):  # type: ignore[no-untyped-def]
        tensors, batch = [a, b, c, d, e, f, g], {}
        for place, name in enumerate(self.input_names):
            batch[name] = tensors[place]
        output = self.forward_batch(batch)  # as a method, or Paddle would not convert it
        # A graph cannot return None.
        return [x for x in output if x is not None] if isinstance(output, tuple) else output

    # As a class of the script's, its code goes into the exporter's pickle, and not just its name.
    members = {"forward": forward, "forward_batch": kind.forward, "__module__": "__main__"}
    view: Any = object.__new__(type(kind.__name__, (kind,), members))
    refresh(view, network)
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
