"""Reads and restores what training needs to go on: weights, optimizer and loss scaler."""

import hashlib
import math
import pickle
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from mlflow.exceptions import MlflowException

from .. import ranks
from ..serving.graphs import dtype_name, dynamic_mode
from ..split_tensors import holds_split
from ..upstream import paddle_core, paddle_hapi
from ..upstream.language_suites import generative_class
from .weights_index import widened

NAME_TABLE = "StructuredToParameterName@@"
_SCHEDULER = "LR_Scheduler"
_MASTER_WEIGHTS = "master_weights"


class Diverged(MlflowException):
    """A training's weights are not finite, so they make no model."""

    def __init__(self, which: str) -> None:
        super().__init__(f"the training diverged, and {which} is not finite")


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _renamed(name: str, new_names: Mapping[str, str]) -> str:
    """An accumulator's name begins with its parameter's, which differs between instances."""
    for end in reversed([len(name), *(i for i, letter in enumerate(name) if letter == "_")]):
        if name[:end] in new_names:
            return new_names[name[:end]] + name[end:]
    return name


def _in_precision_of(tensor: Any, array: np.ndarray) -> np.ndarray:
    wanted = dtype_name(tensor.dtype)
    if array.dtype.name == wanted.replace("bfloat16", "uint16"):
        return array
    if wanted != "bfloat16":
        return widened(array).astype(wanted)
    with dynamic_mode():
        return paddle.to_tensor(widened(array)).astype(wanted).numpy()


def assign(tensor: Any, array: np.ndarray) -> None:
    paddle_core.assign(tensor, _in_precision_of(tensor, array))


def _by_name(given: Any, what: str, accepts: Callable[[Any], bool]) -> dict[str, Any]:
    """One thing, or several in a list or a dictionary. Those of a list are named by place."""
    if isinstance(given, Mapping) and not isinstance(given, paddle.nn.Layer):
        named = {str(name): each for name, each in given.items()}
    else:
        listed = given if isinstance(given, (list, tuple)) else [] if given is None else [given]
        named = {str(place): each for place, each in enumerate(listed)}
    for each in named.values():
        if not accepts(each):
            raise TypeError(
                f"Invalid object type {type(each).__name__}: expected {what}, or several in a list "
                "or a dictionary."
            )
    return named


def optimizers_by_name(given: Any) -> dict[str, Any]:
    return _by_name(given, "an optimizer", paddle_core.is_optimizer)


@dataclass
class TrainState:
    network: Any
    optimizer: Any = None
    model: Any = None  # the `paddle.Model` around them, if any
    # Where there are several of either, by name. `network` then holds the networks.
    parts: dict[str, Any] = field(default_factory=dict)
    optimizers: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def together(cls, models: Any, optimizers: Any = None) -> "TrainState":
        """As `of`, for one or several of each."""
        kinds, what = (paddle.Model, paddle.nn.Layer), "a paddle.Model or a paddle.nn.Layer"
        given = _by_name(models, what, lambda each: isinstance(each, kinds))
        named = optimizers_by_name(optimizers)
        only = next(iter(named.values())) if len(named) == 1 else None
        if len(given) > 1:
            parts = {name: cls.of(each).network for name, each in given.items()}
            trainee = cls(paddle.nn.LayerDict(parts), only, parts=parts)
        else:
            trainee = cls.of(next(iter(given.values()), models), only)
        if len(named) > 1:
            trainee.optimizer, trainee.optimizers = None, named
        return trainee

    def by_optimizer(self) -> "dict[str, TrainState]":
        return {name: TrainState(self.network, each) for name, each in self.optimizers.items()}

    @classmethod
    def of(cls, model: Any, optimizer: Any = None) -> "TrainState":
        if isinstance(model, paddle.Model):
            optimizer = optimizer or paddle_hapi.optimizer_of(model)
            return cls(paddle_core.unwrap(model.network), optimizer, model)
        if isinstance(model, paddle.nn.Layer):
            return cls(paddle_core.unwrap(model), optimizer)
        raise TypeError(
            f"Invalid object type {type(model).__name__}: expected a paddle.Model or a "
            "paddle.nn.Layer."
        )

    def weights(self) -> dict[str, Any]:
        """The network's own tensors, and no copies."""
        return paddle_core.tensors_of(self.network)

    def weights_for(self, saved: Collection[str]) -> dict[str, Any]:
        """As `weights`, under the keys of saved ones, which may come from a `state_dict`."""
        return paddle_core.tensors_for(self.network, saved)

    def has_split_weights(self) -> bool:
        return holds_split([*self.network.parameters(), *self.network.buffers()])

    def is_sliced(self) -> bool:
        return paddle_core.is_sliced(self.network)

    @property
    def generates(self) -> bool:
        """Whether it is a suite's language model, which can be stored from saved weights alone."""
        return self.model is None and generative_class(self.network) is not None

    def is_split(self, gathered: Mapping[str, np.ndarray] | None = None) -> bool:
        """Whether other ranks have a part of the weights, which `gathered` does not make up for."""
        if gathered and self.generates:
            return False
        is_sliced = self.has_split_weights() or self.is_sliced()
        if is_sliced and not self.is_covered_by(gathered or {}):
            return True
        return ranks.hold_parts_of(self.network)

    def has_split_optimizer(self) -> bool:
        optimizers = filter(None, [self.optimizer, *self.optimizers.values()])
        return holds_split([paddle_core.tensors_of_optimizer(each) for each in optimizers])

    def copy_weights(self) -> dict[str, np.ndarray]:
        return {key: paddle_core.to_numpy(tensor) for key, tensor in self.weights().items()}

    def weights_sample(self) -> bytes:
        """Enough of the weights to tell that they have changed."""
        trained = [p for p in self.network.parameters() if not p.stop_gradient]
        by_size = sorted(trained, key=lambda parameter: math.prod(parameter.shape))
        # Several, because a head that is not in use never changes.
        small = [p for p in by_size[1:16] if math.prod(p.shape) <= 100_000]
        return hashlib.sha256(
            b"".join(paddle_core.own_part(p).tobytes() for p in by_size[:1] + small)
        ).digest()

    def parameter_names(self) -> dict[str, str]:
        return {key: tensor.name for key, tensor in self.weights().items()}

    def weights_with(self, instead: Mapping[str, Any] | None) -> dict[str, Any]:
        """The weights, with those of `instead` in their place. A tied one may be there once."""
        named = self.weights_for(instead) if instead else {}
        given = {id(named[key]): value for key, value in (instead or {}).items() if key in named}
        return {key: given.get(id(tensor), tensor) for key, tensor in self.weights().items()}

    def is_covered_by(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether they hold each weight, and hold values for it."""
        values = self.weights_with(arrays).values()
        return all(isinstance(value, np.ndarray) and value.size for value in values)

    def diverged_weight(self, instead: Mapping[str, Any] | None = None) -> str | None:
        """The key of a parameter that shows a divergence."""
        if instead and self.generates:
            found = (k for k, v in instead.items() if paddle_core.has_diverged(v, is_frozen=False))
            return next(found, None)
        parameters = {id(parameter) for parameter in self.network.parameters()}
        values = self.weights_with(instead)
        for key, tensor in self.weights().items():
            if id(tensor) in parameters:
                value = values[key]
                array = value if isinstance(value, np.ndarray) else paddle_core.own_part(value)
                if paddle_core.has_diverged(array, is_frozen=tensor.stop_gradient):
                    return key
        return None

    def write_weights(self, path: Path, instead: Mapping[str, Any] | None = None) -> None:
        write_paddle_file({**self.weights_with(instead), NAME_TABLE: self.parameter_names()}, path)

    @property
    def is_static(self) -> bool:
        return any(paddle_core.is_static(parameter) for parameter in self.network.parameters())

    def optimizer_state(self) -> dict[str, Any]:
        if self.optimizer is None:
            return {}
        if self.is_static:
            state = paddle_core.accumulators(self.optimizer)
        else:
            state = dict(paddle_core.without_auto_parallel(self.optimizer).state_dict())
        if scheduler := paddle_core.scheduler_of(self.optimizer):
            state[_SCHEDULER] = scheduler.state_dict() | paddle_core.cycle_position(scheduler)
        return state

    def scaler_state(self) -> dict[str, Any]:
        scaler = paddle_hapi.scaler_of(self.model) if self.model else None
        return scaler.state_dict() if scaler else {}

    def restore_weights(self, arrays: Mapping[str, np.ndarray]) -> None:
        """All of them or, if they do not fit, none."""
        weights = self.weights_for(arrays)
        for key, tensor in weights.items():
            saved = list(arrays[key].shape) if key in arrays else "no such entry"
            if saved != list(tensor.shape):
                raise MlflowException.invalid_parameter_value(
                    f"The saved weights do not fit this network: {key!r} has shape "
                    f"{list(tensor.shape)} here, and they have {saved}."
                )
        for key, tensor in weights.items():
            assign(tensor, arrays[key])

    def restore_optimizer(self, state: Mapping[str, Any], saved_names: Mapping[str, str]) -> None:
        if self.optimizer is None or not state:
            return
        own = self.weights_for(saved_names)
        new_names = {old: own[key].name for key, old in saved_names.items() if key in own}
        live = paddle_core.accumulators(self.optimizer)
        live_names = {_stem(name): name for name in live}
        restored: dict[str, Any] = {}
        for name, value in state.items():
            if isinstance(value, np.ndarray):
                stem = _stem(_renamed(name, new_names))
                restored[live_names.get(stem) or paddle_core.next_unique_name(stem)] = value
        scheduler = paddle_core.scheduler_of(self.optimizer)
        if scheduler:
            saved = state.get(_SCHEDULER) or scheduler.state_dict()
            restored[_SCHEDULER] = paddle_core.restore_cycle_position(scheduler, saved)
        if self.is_static:
            for name in live.keys() & restored.keys():
                paddle_core.assign(live[name], restored[name])
            if scheduler:
                scheduler.set_state_dict(restored[_SCHEDULER])
            return
        if masters := state.get(_MASTER_WEIGHTS):
            restored[_MASTER_WEIGHTS] = {}
            for name, array in masters.items():
                master = restored[_MASTER_WEIGHTS][new_names.get(name, name)] = paddle.to_tensor(
                    array
                )
                master.name = f"{new_names.get(name, name)}_fp32_master_0"
        self.optimizer.set_state_dict(restored)

    def restore_scaler(self, state: Mapping[str, Any]) -> None:
        if state and self.model and (scaler := paddle_hapi.scaler_of(self.model, create=True)):
            scaler.load_state_dict(dict(state))


class _OneTensorAtATime(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if paddle_core.is_tensor(value):
            value = paddle_core.to_numpy(value)
        elif type(value) is not np.ndarray:
            return NotImplemented
        # The form that every NumPy reads, with a view of the data in place of its copy.
        empty: Any = np.empty(0).__reduce__()
        data = pickle.PickleBuffer(np.ravel(value).view("uint8").data.toreadonly())
        return *empty[:2], (1, value.shape, value.dtype, False, data)


def write_paddle_file(state: Mapping[str, Any], path: Path) -> None:
    """What `paddle.save` writes, without its two copies of the whole state in memory."""
    with open(path, "wb") as file:
        pickler = _OneTensorAtATime(file, protocol=5)
        pickler.fast = True  # no memo, which would keep every array alive
        pickler.dump(dict(state))


def read_paddle_file(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return pickle.load(file, encoding="latin1")
    except (EOFError, pickle.UnpicklingError) as error:
        raise MlflowException(
            f"The model's file {path.name} is truncated or damaged: {error}"
        ) from None
