"""What the exporter imports while nobody waits. The training process imports this module too."""

import collections.abc
import importlib
import sys
from collections.abc import Sequence


def warm_up() -> None:
    """Pay, before anyone waits, for what the first export would."""
    import zlib  # noqa: F401  (before Paddle, whose 2.6.2 wheels would make it crash)

    # PaddleTS imports it from where Python 3.9 had it, so the training script has done the same.
    vars(collections).setdefault("Iterable", collections.abc.Iterable)
    from . import jobs

    jobs.warm_up()


def preload(modules: Sequence[str], path: list[str]) -> None:
    sys.path[:] = path
    for name in modules:
        importlib.import_module(name)
