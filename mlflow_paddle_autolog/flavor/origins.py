"""Remembers which saved model a network's weights came from."""

import weakref
from typing import Any, NamedTuple


class Origin(NamedTuple):
    uri: str
    model_id: str | None  # None for a model that was saved, and not logged


_origins: "weakref.WeakKeyDictionary[Any, Origin]" = weakref.WeakKeyDictionary()


def note(network: Any, origin: Origin) -> None:
    for layer in network.sublayers():
        _origins.pop(layer, None)
    _origins[network] = origin


def of(network: Any) -> list[Origin]:
    """Its own, and those of its parts, such as a backbone."""
    layers = network.sublayers(include_self=True) if _origins else []
    return list(dict.fromkeys(_origins[layer] for layer in layers if layer in _origins))
