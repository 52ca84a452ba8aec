"""Paddle's tensors, layers, optimizers and random streams, in both graph modes."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from types import MethodType
from typing import Any

import numpy as np
import paddle

from ..split_tensors import SplitTensorError, is_distributed, is_split, require_whole
from . import paddle_static, stand_ins

_base = getattr(paddle, "base", None) or paddle.fluid
_STATIC_TYPES = (paddle.static.Variable, getattr(getattr(paddle, "pir", None), "Value", ()))
_CYCLE_POSITION = ("T_cur", "T_i")


def is_static(value: Any) -> bool:
    # Not `isinstance`, whose answer Paddle changes with the graph mode.
    return issubclass(type(value), _STATIC_TYPES)


def is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.Tensor) or is_static(value)


def _in_scope(variable: Any) -> Any:
    try:
        found = paddle.static.global_scope().find_var(variable.name)
    except ValueError:  # an intermediate value has no name
        return None
    is_there = found is not None and found.get_tensor()._is_initialized()
    return found.get_tensor() if is_there else None


def has_value(tensor: Any) -> bool:
    return _in_scope(tensor) is not None if is_static(tensor) else tensor._is_initialized()


def local(value: Any) -> Any:
    """A distributed tensor as a plain one. An operation on both kinds would convert the plain."""
    require_whole(value)
    return value._local_value() if is_distributed(value) else value


def own_part(value: Any) -> np.ndarray:
    """As `to_numpy`, but of a split tensor only what this rank has, which may be nothing."""
    if not is_split(value):
        return to_numpy(value)
    return to_numpy(value._local_value()) if has_value(value) else np.empty(0)


def own_rows(batch: Any) -> np.ndarray:
    """As `to_numpy`, but of a batch whose rows are split only those that this rank has."""
    if is_split(batch, rows_suffice=True):
        raise SplitTensorError
    return own_part(batch)


def to_numpy(value: Any) -> np.ndarray:
    """A copy on the host."""
    if is_static(value):
        if (stored := _in_scope(value)) is None:
            raise ValueError(
                f"{value.name} has no value yet: call `prepare` or run the startup program"
            )
        return np.array(stored)
    if not isinstance(value, paddle.Tensor):
        return np.array(value)
    value = local(value)
    return (value.to_dense() if is_sparse(value) else value).numpy()  # or Paddle crashes


def has_diverged(array: np.ndarray, *, is_frozen: bool) -> bool:
    """Whether a weight from `to_numpy`, where `uint16` is bfloat16, is NaN or has overflowed.

    Minus infinity is how a mask or a CRF forbids something, and nothing frozen has overflowed.
    """
    if array.dtype == np.uint16:
        infinity, bits = 0x7F80, array.view("int16").max(initial=0)
        is_nan = bits > infinity or array.max(initial=0) > infinity + 0x8000  # of either sign
        return bool(is_nan or (bits == infinity and not is_frozen))
    largest = array.max(initial=0) if array.dtype.kind == "f" else 0  # needs no second array
    return bool(np.isnan(largest) or (np.isinf(largest) and not is_frozen))


def is_sparse(value: Any) -> bool:
    return not is_static(value) and (value.is_sparse_coo() or value.is_sparse_csr())


def is_parameter(tensor: Any) -> bool:
    return isinstance(tensor, _base.framework.EagerParamBase)


def is_half(tensor: Any) -> bool:
    return str(tensor.dtype).lower().endswith("16") and "int" not in str(tensor.dtype).lower()


def name_of(tensor: Any) -> str:
    try:
        return tensor.name
    except ValueError:  # an intermediate value has none
        return f"value_{id(tensor)}"


def plain_attributes(tensor: Any) -> dict[str, Any]:
    """Whether it is persistable, and the numbers and texts that code has hung on it."""
    own = {} if is_static(tensor) else getattr(tensor, "__dict__", {})
    plain = {name: value for name, value in own.items() if type(value) in (bool, int, float, str)}
    return {**plain, "persistable": tensor.persistable}


def share_values(target: Any, source: Any) -> None:
    if source._is_initialized():
        target.get_tensor()._share_data_with(source.get_tensor())


def shapes_of(tensors: Any) -> list[Any]:
    # A static model's batches have a method where other tensors have an attribute.
    return [shape() if callable(shape := tensor.shape) else shape for tensor in tensors]


def assign(tensor: Any, array: np.ndarray) -> None:
    if is_static(tensor):
        stored = paddle.static.global_scope().var(tensor.name).get_tensor()
        stored.set(array, _base.framework._get_paddle_place(paddle.get_device()))
    else:
        tensor.set_value(array)


def unwrap(network: paddle.nn.Layer) -> Any:
    """The network inside `DataParallel` and fleet's wrappers."""
    while isinstance(vars(network).get("_sub_layers", {}).get("_layers"), paddle.nn.Layer) and any(
        kind.__module__.startswith("paddle.distributed") for kind in type(network).__mro__
    ):
        network = network._layers
    return network


def own_parameters(layer: paddle.nn.Layer) -> list[Any]:
    return [parameter for parameter in layer._parameters.values() if parameter is not None]


def is_sliced(network: paddle.nn.Layer) -> bool:
    """Whether sharding stage 3 holds its parameters, of which each rank then has a slice."""
    dynamic = (p for p in network.parameters() if not is_static(p))
    return any("fw_storage" in vars(p) or not (p.stop_gradient or has_value(p)) for p in dynamic)


def state_for_export(layer: paddle.nn.Layer, state: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a dynamic copy of the layer, on one rank and on any device."""
    # Paddle exports only layers that believe they were built in dynamic mode.
    changed: dict[str, Any] = {"_init_in_dynamic_mode": True, "_original_funcs": {}}
    changed["_state_dict_hooks"] = OrderedDict()  # the graph would get what they make of a weight
    for name in ("_forward_pre_hooks", "_forward_post_hooks"):
        changed[name] = OrderedDict(
            (number, hook)
            for number, hook in vars(layer).get(name, {}).items()
            if not str(getattr(hook, "__module__", "")).startswith("paddle.distributed")
        )
    methods = paddle_static.dynamic_functions(layer)
    if type(layer).forward is paddle.nn.SyncBatchNorm.forward and "forward" not in state:
        methods["forward"] = stand_ins.plain_batch_norm
    return {**state, **changed, **{k: MethodType(method, layer) for k, method in methods.items()}}


def with_fewer_buffers(
    state: Mapping[str, Any], is_kept: Callable[[str, Any], bool]
) -> dict[str, Any]:
    """A layer's state in which the other buffers are plain attributes.

    Paddle makes a buffer of each tensor that is assigned to a layer.
    """
    buffers = state["_buffers"].copy()
    others = [name for name, tensor in buffers.items() if not is_kept(name, tensor)]
    return {**state, **{name: buffers.pop(name) for name in others}, "_buffers": buffers}


def recompute_normalized_weights(network: Any) -> None:
    """`weight_norm` and `spectral_norm` keep their result, and a graph holds the one it finds."""
    for layer in network.sublayers(include_self=True):
        for hook in layer._forward_pre_hooks.values():
            if type(hook).__module__.startswith("paddle.nn.utils."):
                hook(layer, ())


def is_optimizer(value: Any) -> bool:
    """The wrappers of fleet and of the suites have no common base class. A scheduler passes too."""
    if isinstance(value, type):
        return False
    steps = hasattr(value, "step") or hasattr(value, "minimize")
    return steps and (hasattr(value, "get_lr") or hasattr(value, "_learning_rate"))


def inner_optimizer(optimizer: Any) -> Any:
    for name in ("user_defined_optimizer", "_inner_opt", "inner_optimizer"):
        if (inner := vars(optimizer).get(name)) is not None:
            return inner_optimizer(inner)
    return optimizer


def without_auto_parallel(optimizer: Any) -> Any:
    """The `state_dict` of `shard_optimizer`'s wrapper may make a step, which needs every rank."""
    is_wrapper = type(optimizer).__module__.startswith("paddle.distributed.auto_parallel")
    return inner_optimizer(optimizer) if is_wrapper else optimizer


def tensors_of_optimizer(optimizer: Any) -> list[Any]:
    inner = inner_optimizer(optimizer)
    masters = getattr(inner, "_master_weights", None) or {}
    return [*accumulators(inner).values(), *masters.values()]


def scheduler_of(optimizer: Any) -> Any:
    rate = getattr(inner_optimizer(optimizer), "_learning_rate", None)
    return rate if isinstance(rate, paddle.optimizer.lr.LRScheduler) else None


def _inside_warm_up(scheduler: Any) -> Any:
    inner = getattr(scheduler, "learning_rate", None)
    return inner if isinstance(inner, paddle.optimizer.lr.LRScheduler) else scheduler


def cycle_position(scheduler: Any) -> dict[str, Any]:
    """What `CosineAnnealingWarmRestarts` leaves out of its state."""
    return {k: v for k, v in vars(_inside_warm_up(scheduler)).items() if k in _CYCLE_POSITION}


def restore_cycle_position(scheduler: Any, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the rest of the saved state."""
    vars(_inside_warm_up(scheduler)).update({k: saved[k] for k in _CYCLE_POSITION if k in saved})
    return {key: value for key, value in saved.items() if key not in _CYCLE_POSITION}


def derived_settings(scheduler: Any) -> dict[str, Any]:
    """The arguments that the cyclic schedulers keep only in another form."""
    held = vars(scheduler)
    if "_lr_config" in held:
        rates, steps = held["_lr_config"], held["_step_config"]
        return {
            "max_learning_rate": rates[1],
            "end_learning_rate": rates[-1],
            "phase_pct": round((steps[1] + 1) / scheduler.total_steps, 9),
            "three_phase": len(rates) > 3,
        }
    if "cycle_size" in held:
        up = round(scheduler.cycle_size * scheduler.step_up_pct)
        return {
            "max_learning_rate": scheduler.max_lr,
            "step_size_up": up,
            "step_size_down": round(scheduler.cycle_size) - up,
            "exp_gamma": scheduler.gamma,
        }
    return {}


def learning_rate(optimizer: Any) -> float:
    rate = optimizer._learning_rate if hasattr(optimizer, "_learning_rate") else optimizer.get_lr()
    return float(rate() if callable(rate) else rate)


def weight_decay(optimizer: Any) -> Any:
    """Each optimizer keeps it in another place, as a number or as a regularizer."""
    for name in ("_weight_decay", "_regularization_coeff", "regularization"):
        if decay := getattr(optimizer, name, None):
            return _plain_decay(decay)
    return None


def _plain_decay(decay: Any) -> Any:
    return decay._coeff if type(decay).__name__ == "L2Decay" else decay


def parameter_groups(optimizer: Any) -> list[dict[str, Any]]:
    """The settings of each group, without its parameters. Empty for a plain list of them."""
    groups = [g for g in getattr(optimizer, "_param_groups", None) or () if isinstance(g, dict)]
    return [_group_settings(group) for group in groups]


def _group_settings(group: dict[str, Any]) -> dict[str, Any]:
    settings = {name: _plain_decay(value) for name, value in group.items() if name != "params"}
    if "regularization_coeff" in settings:  # Momentum's form of `weight_decay`
        decay = settings.pop("regularization_coeff")
        settings["weight_decay"] = settings.get("weight_decay") or decay
        settings.pop("regularization_method", None)
    return settings


def as_constructed(optimizer: Any) -> Any:
    """A stand-in with the optimizer's own settings. Each step leaves its last group's in it."""
    if not parameter_groups(optimizer):
        return optimizer
    stand_in = object.__new__(type(optimizer))
    vars(stand_in).update(vars(optimizer))
    stand_in._update_param_group({})  # a group that overrides nothing
    return stand_in


def state_without_moments(optimizer: Any) -> dict[str, Any]:
    """Its attributes, less those that can be larger than the network."""
    large = ("_accumulators", "_accumulators_holder", "_master_weights")
    return {**vars(optimizer), **{name: {} for name in large}}


def accumulators(optimizer: Any) -> dict[str, Any]:
    held = getattr(optimizer, "_accumulators", {})
    return {value.name: value for by_name in held.values() for value in by_name.values()}


def next_unique_name(stem: str) -> str:
    """The name that Paddle will give next, without using it up."""
    generator = _base.unique_name.generator
    return f"{generator.prefix}{stem}_{generator.ids.get(stem, 0)}"


def generators() -> list[Any]:
    found = [_base.core.default_cpu_generator()]
    kind, _, index = paddle.device.get_device().partition(":")
    if kind == "gpu":
        found.append(_base.core.default_cuda_generator(int(index)))
    elif kind == "xpu" and hasattr(_base.core, "default_xpu_generator"):
        found.append(_base.core.default_xpu_generator(int(index)))
    elif index and hasattr(_base.core, "default_custom_device_generator"):  # an NPU, say
        place = _base.core.CustomPlace(kind, int(index))
        found.append(_base.core.default_custom_device_generator(place))
    return found


def portable_random_states() -> list[Any] | None:
    """None on Paddle 2, which cannot write the CPU generator's position down."""
    states = [list(generator.get_state().__getstate__()) for generator in generators()]
    return states if len(states[0]) > 3 else None


def restore_portable_random_states(states: list[Any]) -> None:
    for generator, saved in zip(generators(), states, strict=False):
        current = generator.get_state()
        if len(current.__getstate__()) == len(saved):
            state = current.__new__(type(current))
            state.__setstate__((current.__getstate__()[0], *saved[1:]))
            generator.set_state(state)


def padding_index(embedding: Any) -> int | None:
    index = getattr(embedding, "_padding_idx", None)
    return None if index is None else int(index) % embedding.weight.shape[0]


def tensors_of(network: paddle.nn.Layer) -> dict[str, Any]:
    """Its parameters and persistable buffers, and any other tensor that an override lists.

    A hook or an override may cast, copy, rename or drop those of `state_dict`, as AMP's does.
    """
    found = dict(network._state_dict_impl(use_hook=False))
    if getattr(network.state_dict, "__func__", None) is not paddle.nn.Layer.state_dict:
        known, again = set(map(id, found.values())), network.state_dict()
        for key, value in network.state_dict().items():
            is_kept = is_tensor(value) and again.get(key) is value  # and not made for the call
            if is_kept and id(value) not in known:
                found.setdefault(key, value)
    return found


def tensors_for(network: paddle.nn.Layer, keys: Collection[str]) -> dict[str, Any]:
    """As `tensors_of`, or as its `state_dict` renames and chooses them, if that gave these keys."""
    own = tensors_of(network)
    if not keys or all(key in keys for key in own):
        return own
    listed, known = dict(network.state_dict()), set(map(id, own.values()))
    fits = listed and all(key in keys and id(value) in known for key, value in listed.items())
    return listed if fits else own
