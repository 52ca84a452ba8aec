"""A LoRA adapter: its settings, its base's name, and merging that leaves the network alone."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...gate import public_text
from ...serving.errors import refuse
from ...serving.language.opening import LORA_FILE
from ...serving.language.weights import Weight, Weights, cast
from ...upstream import language_suites
from .layouts import Unfit

_ROWS = 1024  # merged at a time, so that only they are held in float32
# With these the suite changes the base as it loads or evaluates, which has been done already.
_CHANGING_THE_BASE = "pissa", "loraga", "merge_weights"
_PARAMS = re.compile(r"r|lora_.*|.*_modules|trainable_bias|rslora|pissa|loraga")


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise refuse(f"{file} cannot be read: {error}.") from None


def base_of(network: Any) -> str | None:
    """The folder or name of what a `LoRAModel` was made from."""
    given = getattr(network.lora_config, "base_model_name_or_path", None)
    return language_suites.source_of(network.model) or (given and language_suites.absolute(given))


def params_of(source: Any) -> dict[str, Any]:
    """Of a network or a folder. Empty if it has no adapter."""
    if language_suites.has_lora(source):
        settings, base = source.lora_config.to_dict(), base_of(source)
    elif isinstance(source, Path) and (source / LORA_FILE).is_file():
        base = (settings := read_json(source / LORA_FILE)).get("base_model_name_or_path")
    else:
        return {}
    found = {k: v for k, v in settings.items() if _PARAMS.fullmatch(k)}
    found["base_model"] = base and public_text(base)
    return {f"lora.{k.removeprefix('lora_')}": v for k, v in found.items() if v is not None}


def _merge(weight: Weight, down: Weight, up: Weight, scaling: float) -> np.ndarray:
    merged = np.array(weight.read())
    first, second = (cast(each.read(), "float32") for each in (down, up))
    for at in range(0, merged.shape[-2], _ROWS):
        rows = merged[..., at : at + _ROWS, :]
        change = first[..., at : at + _ROWS, :] @ second * np.float32(scaling)
        rows[...] = cast(cast(rows, "float32") + change, weight.dtype)
    return merged


def merged(weights: Weights, scaling: float) -> Weights:
    """Without the adapter's own."""
    found = dict(weights)
    for key in [key for key in weights if key.endswith("lora_A")]:
        target = re.sub(r"_lora_A$", "", re.sub(r"\.lora_A$", ".weight", key))
        weight, down, up = weights.get(target), weights[key], weights.get(f"{key[:-1]}B")
        is_product = up and down.shape[-1] == up.shape[-2]
        if weight and up and is_product and weight.shape == (*down.shape[:-1], up.shape[-1]):
            found[target] = Weight(*weight[:2], partial(_merge, weight, down, up, scaling))
            del found[key], found[f"{key[:-1]}B"]
    if left := [key for key in found if "lora_" in key]:
        raise Unfit(f"{left[0]} is not of a plain LoRA layer")
    return found


@dataclass(frozen=True)
class Adapter:
    settings: Mapping[str, Any]  # of its `LoRAConfig`
    keys: frozenset[str]  # of all that has trained, which may be more than LoRA's own matrices
    base: str | None
    has_changed_base: bool = False

    @property
    def scaling(self) -> float:
        rank = self.settings["r"]
        return self.settings["lora_alpha"] / (
            math.sqrt(rank) if self.settings.get("rslora") else rank
        )

    @classmethod
    def of(cls, network: Any, weights: Weights, base: str | None) -> tuple["Adapter", Weights]:
        """Of a `LoRAModel`, and its `weights` as they are while it is not merged."""
        settings, inner = dict(network.lora_config.to_dict()), network.model
        layers = {name: each for name, each in inner.named_sublayers() if hasattr(each, "lora_A")}
        if any(getattr(layer, "disable_lora", False) is True for layer in layers.values()):
            raise Unfit("its adapter is switched off by `disable_lora`")
        if settings.get("pissa"):
            settings |= {"lora_alpha": settings["r"], "rslora": False}
        trained = {key for key, tensor in inner.state_dict().items() if not tensor.stop_gradient}
        keys = frozenset(key for key in weights if "lora_" in key or key in trained)
        done = {name for name, layer in layers.items() if getattr(layer, "merged", False)}
        has_changed_base = bool(done) or any(map(settings.get, _CHANGING_THE_BASE))
        adapter = cls(settings, keys, base, has_changed_base)
        if any(not math.isclose(layer.scaling, adapter.scaling) for layer in layers.values()):
            raise Unfit("a LoRA layer has another scaling than its config")
        own = {key: each for key, each in weights.items() if key.rpartition(".")[0] in done}
        return adapter, weights | merged(own, -adapter.scaling)

    def as_saved(self) -> dict[str, Any]:
        """For lora_config.json: so that the suite loads just its keys, on one device."""
        others = [re.escape(key) for key in sorted(self.keys) if "lora_" not in key]
        own = {"trainable_modules": others or None, "trainable_bias": None}
        neutral: dict[str, int] = dict.fromkeys(_CHANGING_THE_BASE, False)
        neutral |= dict.fromkeys(["tensor_parallel_degree", "tensor_model_parallel_size"], -1)
        changes = {name: value for name, value in neutral.items() if name in self.settings}
        return {**self.settings, **own, **changes, "base_model_name_or_path": self.base}
