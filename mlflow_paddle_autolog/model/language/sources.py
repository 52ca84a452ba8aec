"""Takes a language model from a live network or from a folder, and reads none of its weights."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from paddle.distributed.fleet.meta_parallel import PipelineLayer

from ...serving.graphs import short_reason
from ...serving.language import shards
from ...serving.language.opening import ADAPTER_STEM, GENERATION_FILE, LORA_FILE, STEM
from ...serving.language.weights import Weights, weights_of
from ...upstream import language_suites, paddle_core
from ...upstream.language_suites import suite_of
from ..state import TrainState
from . import layouts, saved_weights
from .layouts import Unfit, shapes_of
from .lora import Adapter, read_json

_ANSWERING = {"forward", "__call__", "generate", "prepare_inputs_for_generation"}
_LIMITS = "max_position_embeddings", "max_sequence_length", "n_positions", "seq_length"
_CONTEXT = 8192  # of a network whose config names none


def context_of(config: Any) -> int:
    """How many tokens it can take."""
    config = getattr(config, "text_config", None) or config
    return next(filter(None, (getattr(config, name, None) for name in _LIMITS)), _CONTEXT)


@dataclass(frozen=True)
class Pretrained:
    kind: Any  # the suite's class
    config: Any  # a copy
    generation: Mapping[str, Any]
    weights: Weights  # under the network's own keys, with the adapter's, which is not merged
    adapter: Adapter | None = None
    base_folder: Path | None = None  # of an adapter that is itself a folder

    @property
    def suite(self) -> str:
        return str(suite_of(self.kind))

    @property
    def dtype(self) -> str:
        return max(self.weights.values(), key=lambda weight: weight.size).dtype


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


def generation_in(folder: Path | None) -> dict[str, Any]:
    return (
        read_json(folder / GENERATION_FILE)
        if folder and (folder / GENERATION_FILE).is_file()
        else {}
    )


def _with(settings: Mapping[str, Any], *others: Any) -> dict[str, Any]:
    """Each of the `others` is a further token that ends a reply, or a list of them, or None."""
    given = settings.get("eos_token_id"), *others
    listed = [each for end in given for each in (end if isinstance(end, list) else [end])]
    found = [end for at, end in enumerate(listed) if end is not None and end not in listed[:at]]
    return {**settings, "eos_token_id": found if found[1:] else next(iter(found), None)}


def with_ends(settings: Mapping[str, Any], tokenizer: Any, last_text: str | None) -> dict[str, Any]:
    """A reply also ends where the tokenizer and the chat template end it."""
    last = tokenizer.encode(last_text, add_special_tokens=False) if tokenizer and last_text else []
    return _with(
        settings, getattr(tokenizer, "eos_token_id", None), last if len(last) == 1 else None
    )


def generation_of(network: Any) -> dict[str, Any]:
    """With the ends of its base's generation config, which PaddleFormers does not load."""
    config, name = (
        getattr(network, "config_to_save", network.config),
        language_suites.source_of(network),
    )
    own = language_suites.generation_settings(network, config)
    folder = language_suites.local_folder(name)
    return _with(own, config.eos_token_id, generation_in(folder).get("eos_token_id"))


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
    """`base` takes the place of the one that an adapter names."""
    described = read_json(folder / "config.json")
    is_nlp = "paddlenlp_version" in described or "paddleformers" not in language_suites.installed()
    suite, [name, *_] = language_suites.SUITES[not is_nlp], described.get("architectures") or ["?"]
    if suite not in language_suites.installed():
        raise Unfit("it needs PaddleFormers or PaddleNLP, whichever saved it, to be installed")
    if (kind := language_suites.named_class(suite, str(name))) is None:
        raise Unfit(f"{suite} has no language model {name}. Load it, and pass the network")
    config = kind.config_class.from_dict(described)
    generation = generation_in(folder) or language_suites.generation_settings(None, config)
    generation = _with(generation, config.eos_token_id)
    model = Pretrained(kind, language_suites.whole_config(config, kind), generation, {})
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
    generation = _with(generation, generation_in(place).get("eos_token_id"))
    return Pretrained(kind, model.config, generation, weights | own, found, place)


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


def _require_suites_own(network: Any, bare: Any) -> None:
    """Its class and its config must make all of it, since nothing else is stored."""
    expected = {name: type(layer) for name, layer in bare.named_sublayers(include_self=True)}
    for name, layer in network.named_sublayers(include_self=True):
        where = f"its layer {name}" if name else "it"
        if any(map(_is_foreign, _changes_of(layer))):
            raise Unfit(f"{where} has a `forward`, a `generate` or a hook of your own")
        is_adapted = "lora" in f"{name} {type(layer).__name__}".lower()
        if not (is_adapted or isinstance(layer, expected.get(name, ()))):
            raise Unfit(f"{where} is a {type(layer).__name__}, which its config does not make")


def of_network(
    state: TrainState, saved: Mapping[str, np.ndarray] | None, base: str | None
) -> Pretrained:
    """`saved` take the place of its own weights. For a split network they are all that there is."""
    kind, inner = (
        language_suites.generative_class(state.network),
        language_suites.without_lora(state.network),
    )
    config = language_suites.whole_config(getattr(inner, "config_to_save", inner.config), kind)
    has_lora, is_piped = inner is not state.network, isinstance(inner, PipelineLayer)
    given = {k.removeprefix("model." * has_lora): v for k, v in weights_of(saved or {}).items()}
    base = base or language_suites.source_of(inner)
    if not state.is_split():
        own = weights_of(inner.state_dict() if is_piped else paddle_core.tensors_of(inner))
        instead = {id(own[key]): weight for key, weight in given.items() if key in own}
        weights = {key: instead.get(id(weight), weight) for key, weight in own.items()}
        if has_lora and any(map(_is_foreign, _changes_of(state.network))):
            raise Unfit("its LoRAModel has a `forward`, a `generate` or a hook of your own")
        if not is_piped:
            _require_suites_own(inner, skeleton(kind, config))
    elif not given:
        raise Unfit("other ranks hold parts of its weights")
    elif (
        has_lora and sum("lora_" not in key for key in given) < len(given) / 4
    ):  # the adapter alone
        base = base or getattr(state.network.lora_config, "base_model_name_or_path", None)
        weights = _base(base, kind, config)[1] | given
    else:
        weights = given
    adapter = None
    if has_lora:
        adapter, weights = Adapter.of(
            state.network, weights, base and language_suites.absolute(base)
        )
    return Pretrained(kind, config, generation_of(inner), weights, adapter)


def checked(model: Pretrained, weights: Weights) -> tuple[Any, Weights]:
    """A config, and these weights of a plain network as one made from that config has them."""
    config = copy.deepcopy(model.config)
    config.dtype = model.dtype
    for _ in range(2):
        if (found := fitted(weights, skeleton(model.kind, config))) is not None:
            return config, found
        config.tie_word_embeddings = False  # as after LoRA on the head
    raise Unfit("its class ties weights that differ in it")
