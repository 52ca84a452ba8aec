"""The modes, random streams and settings under which a network runs, in training and outside."""

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import paddle

from . import paddle_core

_OWN_TABLES = ("_parameters", "_buffers", "_sub_layers", "_non_persistable_buffer_names_set")
_STREAMS = (np.random.Generator, np.random.RandomState, random.Random)


def _tracer() -> Any:
    return (getattr(paddle, "base", None) or paddle.fluid).framework._dygraph_tracer()


def place_of(network: paddle.nn.Layer) -> Any:
    """None for a network without parameters, or in static mode."""
    dynamic = (each for each in network.parameters() if not paddle_core.is_static(each))
    return next((each.place for each in dynamic if paddle_core.has_value(each)), None)


def is_on_cpu(network: Any) -> bool:
    place = None if network is None else place_of(network)
    return paddle.get_device() == "cpu" and (place is None or place.is_cpu_place())


def is_casting() -> bool:
    """Whether this is inside `auto_cast`."""
    return not str(getattr(_tracer(), "_amp_level", "O0")).endswith("O0")


def as_trained(network: Any) -> AbstractContextManager[Any]:
    """Weights that `amp.decorate` has halved need `auto_cast`."""
    if (half := next(filter(paddle_core.is_half, network.parameters()), None)) is None:
        return nullcontext()
    return paddle.amp.auto_cast(
        level="O2", dtype="bfloat16" if "bf" in str(half.dtype).lower() else "float16"
    )


def make_dynamic(network: Any) -> None:
    """As its copy is: no static function runs, and no hook of another rank's."""
    for layer in network.sublayers(include_self=True):
        vars(layer).update(paddle_core.state_for_export(layer, vars(layer)))


def _replace(state: dict[str, Any], saved: dict[str, Any]) -> None:
    state.update(saved)
    for name in state.keys() - saved.keys():
        del state[name]


def _keep_position(stream: Any, undoing: ExitStack) -> None:
    if isinstance(stream, np.random.Generator):
        undoing.callback(setattr, stream.bit_generator, "state", stream.bit_generator.state)
    elif hasattr(stream, "get_state"):
        undoing.callback(stream.set_state, stream.get_state())
    elif not isinstance(stream, random.SystemRandom):
        undoing.callback(stream.setstate, stream.getstate())


def seed(number: int) -> None:
    """Each stream that `put_back` knows without the network."""
    for generator in paddle_core.generators():
        generator.manual_seed(number)
    np.random.seed(number)
    random.seed(number)


@contextmanager
def put_back(network: Any) -> Iterator[None]:
    """After the block, its layers have the attributes they had, and no random number is used up."""
    streams: list[Any] = [np.random, random]
    with ExitStack() as undoing:
        for layer in network.sublayers(include_self=True):
            state: dict[str, Any] = vars(layer)
            streams += [value for value in state.values() if issubclass(type(value), _STREAMS)]
            undoing.callback(_replace, state, dict(state))
            state.update({name: copy.copy(state[name]) for name in _OWN_TABLES if name in state})
        for generator in paddle_core.generators():
            undoing.callback(generator.set_state, generator.get_state())
        for stream in streams:
            _keep_position(stream, undoing)
        if tracer := _tracer():
            undoing.callback(tracer.train_mode if tracer._train_mode else tracer.eval_mode)
        yield


@contextmanager
def without_collectives() -> Iterator[None]:
    """One would wait for the other ranks, or take the place of their next."""
    group, thread = paddle.distributed.communication.group.Group, threading.get_ident()
    own = group.process_group

    def refusing(self: Any) -> Any:
        if threading.get_ident() == thread:
            raise RuntimeError("it communicates with other ranks")
        return own.fget(self)

    group.process_group = property(refusing)
    try:
        yield
    finally:
        group.process_group = own


def _changed_flags() -> dict[str, Any] | None:
    flags = (getattr(paddle, "base", None) or paddle.fluid).core.globals()
    if not hasattr(flags, "get_default"):  # propeller's Paddle cannot tell
        return None
    values = {name: flags[name] for name in sorted(flags.keys())}
    return {name: value for name, value in values.items() if value != flags.get_default(name)}


def settings_in_force() -> dict[str, Any]:
    device = paddle.get_device()
    found = {
        "version": paddle.__version__,
        "seed": paddle_core.generators()[0].initial_seed(),
        "default_dtype": paddle.get_default_dtype(),
        "changed_flags": _changed_flags(),
        "device": device,
    }
    if device.startswith("gpu"):  # or asking would start CUDA
        cuda = paddle.device.cuda
        found["gpus"] = [cuda.get_device_name(index) for index in range(cuda.device_count())]
        found |= {"cuda": paddle.version.cuda(), "cudnn": paddle.version.cudnn()}
    return found
