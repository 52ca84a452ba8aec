"""Predicts with the Paddle model that it came with. There, this file is `__init__.py`.

As a loader, it is that of a model whose signature MLflow enforces.
"""

# All imported now: the folder that this copy came from may be gone when another model needs it.
from .self_checked import _load_pyfunc

__all__ = ["_load_pyfunc"]
