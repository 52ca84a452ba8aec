"""Runs the user's network for our own ends without leaving a trace in their program."""

import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..internals import paddle_core
from ..signals.interruptions import never_swallowed
from .pauses import others_paused


class _MutedForThisThread:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._thread = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def undisturbed(network: Any) -> Iterator[None]:
    """Keep the random streams, standard output and layer modes as they are."""
    with (
        never_swallowed(),
        others_paused(),
        warnings.catch_warnings(),
        paddle_core.keeping_global_mode(),
    ):
        warnings.simplefilter("ignore")
        python_state, numpy_state = random.getstate(), np.random.get_state()
        paddle_states = [(each, each.get_state()) for each in paddle_core.generators()]
        layers = network.sublayers(include_self=True) if hasattr(network, "sublayers") else []
        modes = [(layer, layer.training) for layer in layers]
        stdout = sys.stdout
        sys.stdout = _MutedForThisThread(stdout)
        try:
            # A twin can still reach the original, through a global say; batch norm must not learn.
            for layer in layers:
                layer.training = False
            yield
        finally:
            sys.stdout = stdout
            for layer, training in modes:
                layer.training = training
            for generator, state in paddle_states:
                generator.set_state(state)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
