"""Keeps a few rows of an evaluation with the network's answers, which its model must repeat."""

import math
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np
import paddle

from ..export.answers import EvaluationSample, rows_to_ask
from ..model.live import kernels_of
from ..patching import Patch
from ..serving import nesting
from ..serving.engines import named_tensors, to_numpy
from ..upstream import paddle_core

# More in one row is a picture at its full size, which takes a CPU long.
_MOST_VALUES_IN_A_ROW = 2**22
_FEWEST_ROWS = 2


def _joined(first: EvaluationSample, other: EvaluationSample) -> EvaluationSample:
    """Raises if their shapes differ."""
    inputs = {key: np.concatenate([rows, other.inputs[key]]) for key, rows in first.inputs.items()}
    outputs = list(map(np.concatenate, zip(first.outputs, other.outputs, strict=True)))
    return EvaluationSample(inputs, outputs, first.kernels)


class EvaluatedRows:
    """It sees the network's first calls in an evaluation, and changes nothing in the network."""

    def __init__(self, network: paddle.nn.Layer) -> None:
        self._network = network
        self._patch: Patch | None = None
        self._thread = threading.current_thread()
        self._seen: EvaluationSample | None = None
        self._by_place: dict[int, EvaluationSample] = {}

    def begin(self) -> None:
        self.stop()
        self._seen, self._thread = None, threading.current_thread()
        self._patch = Patch(paddle.nn.Layer, "__call__", self._call)

    def stop(self) -> None:
        patch, self._patch = self._patch, None
        if patch:
            patch.undo()

    def end(self, at: int, candidates: Collection[int]) -> None:
        self.stop()
        seen, self._seen = self._seen, None
        self._by_place = {n: rows for n, rows in self._by_place.items() if n in candidates}
        if seen and len(seen.outputs[0]) >= _FEWEST_ROWS:
            self._by_place[at] = seen

    @property
    def kept(self) -> list[EvaluationSample]:
        """Those of the weights that the model may get, the latest first."""
        return list(self._by_place.values())[::-1]

    def _call(self, original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is self._thread and paddle.in_dynamic_mode()
        if not (is_ours and paddle_core.unwrap(layer) is self._network):
            return original(layer, *args, **kwargs)
        self.stop()  # the layers inside it, and Paddle's tracing, never meet us
        output = original(layer, *args, **kwargs)
        with suppress(Exception):  # the network itself is then asked, once it has been copied
            if not self._network.training and self._wants_more(args, kwargs, output):
                self._patch = Patch(paddle.nn.Layer, "__call__", self._call)
        return output

    def _wants_more(self, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> bool:
        given = [
            leaf
            for key, v in [*enumerate(args), *kwargs.items()]
            for leaf in nesting.leaves(v, (key,))
        ]
        inputs = {path: paddle_core.local(v) for path, v in given if isinstance(v, paddle.Tensor)}
        rows = next(iter(inputs.values())).shape[:1]
        inputs = {path: tensor for path, tensor in inputs.items() if tensor.shape[:1] == rows}
        outputs = [paddle_core.local(t) for _, t in named_tensors(output) if t.shape[:1] == rows]
        values = sum(math.prod(tensor.shape[1:]) for tensor in [*inputs.values(), *outputs])
        if not outputs or values > _MOST_VALUES_IN_A_ROW:
            return False
        ids = sum(math.prod(t.shape[1:]) for t in inputs.values() if t.is_integer())
        wanted = rows_to_ask(values, ids) - (len(self._seen.outputs[0]) if self._seen else 0)

        def first_rows(tensor: Any) -> np.ndarray:
            return to_numpy(tensor if rows[0] <= wanted else tensor[:wanted])

        arrays = {path: first_rows(tensor) for path, tensor in inputs.items()}
        new = EvaluationSample(arrays, list(map(first_rows, outputs)), kernels_of(self._network))
        self._seen = _joined(self._seen, new) if self._seen else new
        return rows[0] < wanted
