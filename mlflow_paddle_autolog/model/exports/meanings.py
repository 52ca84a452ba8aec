"""What the readers of each suite's settings have in common."""

from typing import Any

from ...serving.graphs import Graph
from ..facts import Description


def threshold_of(given: object) -> dict[str, Any]:
    """As a default of the model, if it is one."""
    return {"threshold": given} if isinstance(given, float) and 0 <= given <= 1 else {}


def undecodable(reason: str) -> Description:
    """A model that takes and gives tensors. `reason` follows "because"."""
    return Description("tensors", graph=Graph(images={"refusal": reason}))
