"""Predicts with the Paddle model that it came with. There, this file is `__init__.py`."""

# All imported now: the folder that this copy came from may be gone when another model needs it.
from . import self_checked
from .predictor import _load_pyfunc

__all__ = ["_load_pyfunc", "self_checked"]
