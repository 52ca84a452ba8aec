"""Remembers which saved model a network's weights came from."""

import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .weights_index import Keys


@dataclass(frozen=True)
class Origin:
    uri: str
    model_id: str | None  # None for a model that was saved, and not logged
    # For a graph: where its files were, or what was kept of a temporary copy.
    folder: Path | Keys | None = field(compare=False)


_origins: "weakref.WeakKeyDictionary[Any, Origin]" = weakref.WeakKeyDictionary()


def note(network: Any, origin: Origin) -> None:
    """For each of its layers, since another network may be made of some of them."""
    _origins.update(dict.fromkeys(network.sublayers(include_self=True), origin))


def of(network: Any) -> list[Origin]:
    """Those of all its layers."""
    layers = network.sublayers(include_self=True) if _origins else []
    return list(dict.fromkeys(_origins[layer] for layer in layers if layer in _origins))
