"""Compares a network with the one that its class and its config would make, which has no values."""

import copy
import re
from collections import defaultdict
from typing import Any

import numpy as np
import paddle

from ...serving.graphs import short_reason
from ...serving.language.weights import Weights, cast
from ...upstream import language_suites, paddle_core
from . import layouts
from .layouts import Unfit, shapes_of

_ANSWERING = {"forward", "__call__", "generate", "prepare_inputs_for_generation"}
_OF_ARITHMETIC = re.compile(r"eps|scal|theta|inv_freq")  # in the names of a layer's constants
_HALF_PRECISION = 1e-2


def skeleton(kind: type, config: Any) -> Any:
    try:
        return language_suites.skeleton(kind, config)
    except Exception as error:
        raise Unfit(
            f"{kind.__name__} cannot be made from its config ({short_reason(error)})"
        ) from None


def _tied_keys(network: Any) -> list[list[str]]:
    groups = defaultdict(list)
    for key, tensor in paddle_core.tensors_of(network).items():
        groups[id(tensor)].append(key)
    return [keys for keys in groups.values() if keys[1:]]


def fitted(weights: Weights, bare: Any) -> Weights | None:
    """With the ties of the skeleton `bare`. None if weights that it ties differ here."""
    found = dict(weights)
    for keys in _tied_keys(bare):
        if present := [found[key] for key in keys if key in found]:
            if not all(layouts.are_equal(present[0], other) for other in present[1:]):
                return None
            found |= dict.fromkeys(keys, present[0])
    wanted, own = shapes_of(paddle_core.tensors_of(bare)), shapes_of(found)
    for key in sorted(wanted.keys() | own.keys()):
        if wanted.get(key) != own.get(key):
            raise Unfit(
                f"{key} is {own.get(key, 'missing')}, and by its config would be "
                f"{wanted.get(key, 'missing')}"
            )
    return {key: found[key] for key in wanted}


def _is_foreign(value: Any) -> bool:
    function = getattr(value, "func", value)
    return not str(getattr(function, "__module__", "")).startswith(
        ("paddle.", *language_suites.SUITES)
    )


def _changes_of(layer: Any) -> list[Any]:
    """Its hooks, and the methods that a subclass or the layer itself replaces."""
    owners = [layer, *(kind for kind in type(layer).__mro__[:-1] if _is_foreign(kind))]
    methods = [vars(each)[key] for each in owners for key in _ANSWERING & vars(each).keys()]
    return methods + language_suites.hooks_of(layer)


def _constants(layer: Any) -> dict[str, np.ndarray]:
    """Those that a layer took from the config when it was made, and that no file holds."""
    if getattr(layer, "rope_type", None) in ("dynamic", "longrope"):  # they follow the input
        return {}
    found = {**vars(layer), **dict(layer.named_buffers(include_sublayers=False))}
    named = {name: value for name, value in found.items() if _OF_ARITHMETIC.search(name)}
    kept = {k: v for k, v in named.items() if isinstance(v, (float, paddle.Tensor))}
    return {name: cast(paddle_core.to_numpy(value), "float32") for name, value in kept.items()}


def require_plain(network: Any, kind: type, config: Any) -> None:
    """Its class and its config must make all of it, since nothing else is stored."""
    inner = language_suites.without_lora(network)
    if any(
        map(_is_foreign, (each for layer in network.sublayers(True) for each in _changes_of(layer)))
    ):
        raise Unfit("it has a `forward`, a `generate` or a hook of your own")
    expected = dict(skeleton(kind, config).named_sublayers(include_self=True))
    for name, layer in inner.named_sublayers(include_self=True):
        if "lora" in f"{name} {type(layer).__name__}".lower():
            if inner is network:
                raise Unfit("it has LoRA's layers, and is not the LoRAModel that holds them")
            continue
        if not isinstance(layer, type(expected.get(name))):
            raise Unfit(f"its config makes no {type(layer).__name__} at {name!r}")
        own, made = _constants(layer), _constants(expected[name])
        for key in own.keys() & made.keys():
            is_alike = own[key].shape == made[key].shape
            if not (is_alike and np.allclose(own[key], made[key], _HALF_PRECISION, 1e-7)):
                raise Unfit(f"its config would give {name}.{key} another value")


def checked(weights: Weights, kind: type, config: Any) -> tuple[Any, Weights]:
    """A config, and these weights of a plain network as one made from that config has them."""
    config = copy.deepcopy(config)
    for _ in range(2):
        if (found := fitted(weights, skeleton(kind, config))) is not None:
            return config, found
        config.tie_word_embeddings = False  # as after LoRA on the head
    raise Unfit("its class ties weights that differ in it")
