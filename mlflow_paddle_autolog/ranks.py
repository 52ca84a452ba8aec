"""This process's place in a distributed job, learnt without a collective."""

import os
from typing import Any


def _from_launcher(name: str, default: int) -> int:
    # `launch`, `spawn` and fleet all set these, and Paddle's own `get_rank` reads them.
    value = os.environ.get(name, "")
    return int(value) if value.isdigit() else default


def is_logging_rank() -> bool:
    """True on global rank 0 alone. Local rank 0 exists once on every node."""
    is_parameter_server = os.environ.get("TRAINING_ROLE") in ("PSERVER", "HETER_TRAINER")
    return _from_launcher("PADDLE_TRAINER_ID", 0) == 0 and not is_parameter_server


def world_size() -> int:
    return _from_launcher("PADDLE_TRAINERS_NUM", 1)


def hold_parts_of(network: Any) -> bool:
    """Whether fleet has given each rank only a part of this network's weights."""
    if world_size() == 1:
        return False
    is_split = any(getattr(each, "is_distributed", False) for each in network.parameters())
    bounds = (
        vars(layer).get("segment_parts", ()) for layer in network.sublayers(include_self=True)
    )
    has_stages = any(len(each) > 2 for each in bounds)  # of a pipeline
    return is_split or has_stages or "Sharded" in type(network).__name__
