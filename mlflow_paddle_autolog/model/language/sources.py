"""Takes a language model from a live network or from a folder, and reads none of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from paddle.distributed.fleet.meta_parallel import PipelineLayer

from ...serving.language import shards
from ...serving.language.opening import ADAPTER_STEM, LORA_FILE, STEM
from ...serving.language.weights import Weights, weights_of
from ...upstream import language_suites, paddle_core
from ...upstream.language_suites import suite_of
from ..state import TrainState
from . import layouts, saved_weights
from .generation import generation_in, generation_of, with_tokens
from .layouts import Unfit, shapes_of
from .lora import Adapter, base_of, read_json
from .skeletons import fitted, require_plain, skeleton

_PARTS = "model_state"  # the folder in which PaddleFormers' Trainer saves by default


@dataclass(frozen=True)
class Pretrained:
    kind: Any  # the suite's class
    config: Any  # a copy
    generation: Mapping[str, Any]
    weights: Weights  # under the network's own keys, with the adapter's, which is not merged
    adapter: Adapter | None = None
    base_folder: Path | None = None  # of a model that is itself a folder

    @property
    def suite(self) -> str:
        return str(suite_of(self.kind))

    @property
    def dtype(self) -> str:
        return max(self.weights.values(), key=lambda weight: weight.size).dtype


def weights_in(folder: Path, kind: type, config: Any) -> Weights:
    """Those of a folder that `from_pretrained` opens, under the network's own keys."""
    wanted = shapes_of(paddle_core.tensors_of(bare := skeleton(kind, config)))
    # PaddleNLP leaves its own beside the files of PyTorch's that it has converted.
    is_converted = suite_of(kind) == "paddlenlp" and any(folder.glob("model_state*.pdparams"))
    if not is_converted and (files := shards.read(folder, STEM)):
        found = layouts.from_files(files, kind, config, wanted)
    elif not (found := saved_weights.pickled(folder, "model_state").get("", {})):
        raise Unfit(f"{folder} has no whole weights, in model*.safetensors or model_state.pdparams")
    if (whole := fitted({k: v for k, v in found.items() if k in wanted}, bare)) is None:
        raise Unfit(f"the config of {folder} ties weights that differ")
    return whole


def _base(name: str | None, kind: type, config: Any) -> tuple[Path, Weights]:
    if not (folder := language_suites.local_folder(name)):
        raise Unfit(
            f"the adapter's base, {name or 'which has no name'}, is not on this machine. Give its "
            "folder as `base_model` in model_config"
        )
    return folder, weights_in(folder, kind, config)


def of_folder(folder: Path, base: str | None) -> Pretrained:
    """`base` takes the place of the one that an adapter names, or has the config that it lacks."""
    if is_in_parts := not (folder / "config.json").is_file():
        if not (folder / _PARTS).is_dir():
            raise Unfit("it has no config.json")
        if not (base and Path(base).is_dir()):
            raise Unfit(
                "it has no config.json. Save it with `save_model(last_fc_to_hf=True)`, or give the "
                "folder that it was trained from as `base_model` in model_config"
            )
    home = Path(str(base)) if is_in_parts else folder
    described = read_json(home / "config.json")
    is_nlp = "paddlenlp_version" in described or "paddleformers" not in language_suites.installed()
    suite, [name, *_] = language_suites.SUITES[not is_nlp], described.get("architectures") or ["?"]
    if suite not in language_suites.installed():
        raise Unfit("it needs PaddleFormers or PaddleNLP, whichever saved it, to be installed")
    if (kind := language_suites.named_class(suite, str(name))) is None:
        raise Unfit(f"{suite} has no language model {name}. Load it, and pass the network")
    config = kind.config_class.from_dict(described)
    generation = generation_in(home) or language_suites.generation_settings(None, config)
    generation = with_tokens(generation, config.eos_token_id)
    model = Pretrained(kind, language_suites.whole_config(config, kind), generation, {})
    if is_in_parts:
        parts = saved_weights.flex(folder / _PARTS)
        if not parts or any("lora_" in key for key in parts):
            raise Unfit(
                "it lacks a rank's weights, or LoRA's settings. Save it with `last_fc_to_hf=True`"
            )
        return replace(model, weights=parts, base_folder=home)
    if not (folder / LORA_FILE).is_file():
        return replace(model, weights=weights_in(folder, kind, model.config))
    settings = {k: v for k, v in read_json(folder / LORA_FILE).items() if k != "scaling"}
    own = shards.read(folder, ADAPTER_STEM) or saved_weights.pickled(folder, "lora_model").get("")
    if not own or settings.get("pissa") or settings.get("loraga"):
        raise Unfit("it has no adapter that fits an unchanged base. Load it, and pass the network")
    base = base or settings.get("base_model_name_or_path")
    place, weights = _base(base, kind, model.config)
    # The weights that are tied to one which has trained follow it.
    trained = {id(weights[key]): weight for key, weight in own.items() if key in weights}
    own |= {key: trained[id(weight)] for key, weight in weights.items() if id(weight) in trained}
    found = Adapter(settings, frozenset(own), language_suites.absolute(str(base)))
    generation = with_tokens(generation, generation_in(place).get("eos_token_id"))
    return Pretrained(kind, model.config, generation, weights | own, found, place)


def _of_fleet(weights: Weights, fleets: type, kind: type, config: Any) -> Weights:
    """`paddlefleet` has other keys than the class that serves. Both know Hugging Face's."""
    adapter = {key: weight for key, weight in weights.items() if "lora_" in key}
    files = layouts.to_files({k: v for k, v in weights.items() if k not in adapter}, fleets, config)
    wanted = shapes_of(paddle_core.tensors_of(skeleton(kind, config)))
    if any(f"{key.rpartition('.')[0]}.weight" not in wanted for key in adapter):
        raise Unfit(f"its adapter does not fit {kind.__name__}")
    return layouts.from_files(files, kind, config, wanted) | adapter


def of_network(
    state: TrainState, saved: Mapping[str, np.ndarray] | None, base: str | None
) -> Pretrained:
    """`saved` take the place of its own weights. For a split network they are all that there is."""
    network, inner = state.network, language_suites.without_lora(state.network)
    kind, fleets = language_suites.generative_class(network), language_suites.fleet_class(inner)
    config = language_suites.whole_config(getattr(inner, "config_to_save", inner.config), kind)
    has_lora = inner is not network
    base = (language_suites.absolute(base) if base else base_of(network)) if has_lora else None
    weights = {k.removeprefix("model." * has_lora): v for k, v in weights_of(saved or {}).items()}
    if not state.is_split():
        is_renamed = fleets or isinstance(inner, PipelineLayer)  # by its `state_dict`
        own = weights_of(inner.state_dict() if is_renamed else paddle_core.tensors_of(inner))
        instead = {id(own[key]): weight for key, weight in weights.items() if key in own}
        weights = {key: instead.get(id(weight), weight) for key, weight in own.items()}
        if not is_renamed:
            require_plain(network, kind, config)
    elif not weights:
        raise Unfit("other ranks hold parts of its weights")
    if any(
        key.replace(".lora_A", ".weight") not in weights for key in weights
    ):  # the adapter alone
        weights = _base(base, kind, config)[1] | weights
    elif fleets:
        weights = _of_fleet(weights, fleets, kind, config)
    adapter, weights = Adapter.of(network, weights, base) if has_lora else (None, weights)
    return Pretrained(kind, config, generation_of(inner), weights, adapter)
