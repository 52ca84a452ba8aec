"""A stand-in for the user's network: its own layers, the same weights.

Exporting rewrites a network's methods and attributes, so it gets a twin. A twin is always a
dynamic network in evaluation mode, which gives static models and best weights the same path.
"""

import copy
import functools
import math
from collections.abc import Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import paddle

from ..internals import paddle_core
from .runtime.graphs import dtype_name
from .runtime.pickles import make_tensor

_HALF = ("float16", "bfloat16")
# CPUs cannot run half precision, so it is widened, unless that would take too much memory.
_MOST_HALVES_TO_WIDEN = 10**9


class _Copier:
    def __init__(self, network: Any, weights: Mapping[str, np.ndarray] | None) -> None:
        self._copies: dict[int, Any] = {}
        state = network.state_dict() if weights else {}
        self._arrays = {
            id(state[key]): array for key, array in (weights or {}).items() if key in state
        }
        # An `eval` of the user's may fold weights together, which must not reach their network.
        self.has_own_eval = type(network).eval is not paddle.nn.Layer.eval
        parameters = network.parameters()
        self._parameters = {id(parameter) for parameter in parameters}
        halves = [p for p in parameters if dtype_name(p.dtype) in _HALF]
        self._widen = sum(math.prod(p.shape) for p in halves) <= _MOST_HALVES_TO_WIDEN

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, paddle.nn.Layer):
            return self._layer(value)
        if paddle_core.is_tensor(value):
            return self._copies.setdefault(id(value), self._tensor(value))
        if isinstance(value, dict):
            twin = self._copies[id(value)] = copy.copy(value)
            for key, item in value.items():
                if (copied := self.copy(item)) is not item:
                    twin[key] = copied
            return twin
        if type(value) is list:
            items = self._copies[id(value)] = list[Any]()
            items.extend(map(self.copy, value))
            return items
        if type(value) in (tuple, set):
            return type(value)(map(self.copy, value))
        if isinstance(value, MethodType) and isinstance(value.__self__, paddle.nn.Layer):
            return MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(
                *self.copy((value.func, *value.args)), **self.copy(value.keywords)
            )
        if isinstance(value, FunctionType) and value.__closure__:
            return self._closure(value)
        return value

    def _layer(self, layer: Any) -> Any:
        twin = self._copies[id(layer)] = object.__new__(type(layer))
        dynamic = paddle_core.dynamic_functions(layer)
        own = {k: v for k, v in vars(layer).items() if k not in dynamic}
        vars(twin).update({name: self.copy(value) for name, value in own.items()})
        vars(twin).update({name: MethodType(function, twin) for name, function in dynamic.items()})
        paddle_core.mark_dynamic_and_evaluating(twin)
        return twin

    def _closure(self, function: FunctionType) -> Any:
        def held_layer(cell: CellType) -> Any:
            try:
                return (
                    cell.cell_contents if isinstance(cell.cell_contents, paddle.nn.Layer) else None
                )
            except ValueError:
                return None

        cells = function.__closure__ or ()
        if all(held_layer(cell) is None for cell in cells):
            return function
        closure = [
            c if held_layer(c) is None else CellType(self.copy(held_layer(c))) for c in cells
        ]
        twin = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(closure)
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _tensor(self, tensor: Any) -> Any:
        is_parameter = id(tensor) in self._parameters
        is_static = paddle_core.is_static(tensor)
        array = self._arrays.get(id(tensor))
        if array is None and not paddle_core.has_value(tensor) and not (is_static and is_parameter):
            return paddle.to_tensor(np.zeros(0, "uint8")) if is_static else tensor
        widen = self._widen and dtype_name(tensor.dtype) in _HALF
        if array is None and is_parameter and not (is_static or widen or self.has_own_eval):
            return tensor
        if array is None:
            array = paddle_core.to_numpy(tensor)
        if widen:
            array = paddle.to_tensor(array).astype("float32").numpy()
        twin = make_tensor(
            array, tensor.name, is_parameter, tensor.stop_gradient or not is_parameter
        )
        twin.persistable = tensor.persistable
        return twin


def make_twin(network: Any, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """Call in dynamic mode. `weights` replace the network's, in the twin only."""
    copier = _Copier(network, weights)
    twin = copier.copy(network)
    if copier.has_own_eval:
        twin.eval()
    return twin
