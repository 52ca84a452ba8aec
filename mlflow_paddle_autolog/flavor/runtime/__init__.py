"""Predicts with a saved Paddle model. A copy of this package ships inside each model.

It may import MLflow, Paddle and what they require, and of its own only with `from .`.
"""

# All imported now: the folder that this copy came from may be gone when another model needs it.
from . import self_checked
from .predictor import _load_pyfunc

__all__ = ["_load_pyfunc", "self_checked"]
