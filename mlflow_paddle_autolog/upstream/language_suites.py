"""What PaddleNLP and PaddleFormers keep to themselves about a pretrained network."""

import copy
import importlib.util
import inspect
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

# Libraries even in a checkout. They patch Paddle, and work only when they are imported whole.
SUITES = "paddlenlp", "paddleformers"
_GENERATIVE = re.compile(r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration)(Deprecated)?")
_HOW_TO_LOAD = ["download_hub", "from_hf_hub", "from_aistudio"]
_HOW_TO_LOAD += ["convert_from_torch", "convert_from_hf", "load_checkpoint_format"]
_PARALLEL_SIZES = re.compile(r".*_(parallel|pp)_(degree|size)")

# The folder or name that each network was loaded from, which its config forgets.
_sources: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_folders: dict[str, Path] = {}  # by name
_options: dict[str, dict[str, Any]] = {}


def suite_of(kind: type) -> str | None:
    return name if (name := kind.__module__.partition(".")[0]) in SUITES else None


def installed() -> list[str]:
    return [name for name in SUITES if name in sys.modules or importlib.util.find_spec(name)]


def module(suite: str | None, name: str) -> Any:
    return importlib.import_module(f"{suite}.{name}")


def absolute(name: str | os.PathLike[str]) -> str:
    """A hub's name stays as it is."""
    return os.path.abspath(name) if os.path.isdir(name) else str(name)


def note_source(network: Any, name: str | None) -> None:
    if name is None:
        _sources.pop(network, None)
    else:
        _sources[network] = absolute(name)


def _after(owner: type, method: str, note: Callable[[Any, str, Mapping[str, Any]], None]) -> None:
    """Has `note` told the result, the folder or name, and the keywords of a class's method."""
    original = vars(owner)[method].__func__

    @wraps(original)
    def call(kind: type, /, *args: Any, **kwargs: Any) -> Any:
        result = original(kind, *args, **kwargs)
        with suppress(TypeError, LookupError):
            note(result, str(args[0] if args else kwargs["pretrained_model_name_or_path"]), kwargs)
        return result

    type.__setattr__(owner, method, classmethod(call))


def _note_network(network: Any, name: str, given: Mapping[str, Any]) -> None:
    if not given.get("subfolder"):
        note_source(network, name)
        chosen = {key: given[key] for key in _HOW_TO_LOAD if given.get(key) is not None}
        _options[absolute(name)] = {key: getattr(v, "value", v) for key, v in chosen.items()}


def _note_files(files: Any, name: str, given: Mapping[str, Any]) -> None:
    _folders[name] = Path(files[0]).parent


def watch(model_utils: ModuleType) -> None:
    """For good: a script may load its network before it calls `autolog`, or never call that."""
    _after(model_utils.PretrainedModel, "from_pretrained", _note_network)
    _after(model_utils.PretrainedModel, "_resolve_model_file_path", _note_files)


def source_of(network: Any) -> str | None:
    return _sources.get(network)


def options_for(name: str) -> dict[str, Any]:
    """Those with which `from_pretrained` has found and read it."""
    return _options.get(name, {})


def local_folder(name: str | None) -> Path | None:
    """Where a folder, or a hub's model that this process has loaded, lies on this machine."""
    return None if name is None else Path(name) if os.path.isdir(name) else _folders.get(name)


def has_lora(network: Any) -> bool:
    return any(k.__name__ == "LoRAModel" and suite_of(k) for k in type(network).__mro__)


def without_lora(network: Any) -> Any:
    """The network inside, whose layers still have the adapter."""
    return network.model if has_lora(network) else network


def named_class(suite: str | None, name: str) -> Any:
    """The one that generates on one device. None if there is none."""
    models = module(suite, "transformers")
    with suppress(AttributeError, ImportError):
        kind = getattr(models, name := name.removesuffix("Pipe"))
        # What `paddlefleet` builds only trains.
        kind = getattr(models, f"{name}Deprecated") if getattr(kind, "is_fleet", False) else kind
        is_for_text = list(inspect.signature(kind.forward).parameters)[1:2] == ["input_ids"]
        return kind if _GENERATIVE.fullmatch(kind.__name__) and is_for_text else None
    return None


def fleet_class(network: Any) -> Any:
    """The suite's class that has had `paddlefleet` build this network, if one has."""
    return getattr(getattr(network, "__dict__", {}).get("_gen_aoa_config"), "__self__", None)


def generative_class(network: Any) -> Any:
    """The suite's class of a network that generates text. None for anything else."""
    if not any(suite in sys.modules for suite in SUITES):
        return None
    network = without_lora(network)
    kinds = (fleet_class(network) or type(network)).__mro__
    own = (k for k in kinds if suite_of(k) and _GENERATIVE.match(k.__name__))
    return next((named_class(suite_of(kind), kind.__name__) for kind in own), None)


def whole_config(config: Any, kind: type) -> Any:
    """As it will be read from its file, for the whole network on one device."""
    config = copy.deepcopy(config)
    for name, value in vars(config).items():
        if _PARALLEL_SIZES.fullmatch(name) and isinstance(value, int):
            vars(config)[name] = min(value, 1)
    neutral = {"tensor_parallel_rank": 0, "sequence_parallel": False, "dpo_config": None}
    vars(config).update({k: v for k, v in neutral.items() if k in vars(config)})
    config.architectures = [kind.__name__.removesuffix("Deprecated")]
    with tempfile.TemporaryDirectory() as folder:
        config.to_json_file(file := os.path.join(folder, "config.json"))
        return type(config).from_json_file(file)


def generation_settings(network: Any, config: Any) -> dict[str, Any]:
    """The suites' defaults are left out, since other engines would take them for choices."""
    kind = module(suite_of(type(config)), "generation").GenerationConfig
    own, of_config = getattr(network, "generation_config", None), kind.from_model_config(config)
    # While it is the one that the suite made, `generate` goes by the network's config.
    found = {} if own and not own._from_model_config else of_config.to_diff_dict()
    found |= own.to_diff_dict() if own else {}
    idle = {
        "max_length": 20,
        "no_repeat_ngram_size": 0,
        "_from_model_config": True,
        "use_cache": False,
    }
    strategy = found.get("decode_strategy", "greedy_search")
    found = {key: value for key, value in found.items() if (key, value) not in idle.items()}
    return found | {"decode_strategy": strategy, "do_sample": strategy == "sampling"}


def skeleton(kind: type, config: Any) -> Any:
    """A network whose weights have shapes and no values. It uses up no name or random number."""
    import paddle

    from .paddle_core import generators

    with ExitStack() as undoing:
        for generator in generators():
            undoing.callback(generator.set_state, generator.get_state())
        undoing.enter_context(paddle.utils.unique_name.guard())
        undoing.enter_context(module(suite_of(kind), "transformers.model_utils").no_init_weights())
        undoing.enter_context(paddle.LazyGuard())
        return kind(copy.deepcopy(config))


def hooks_of(layer: Any) -> list[Any]:
    return [*layer._forward_pre_hooks.values(), *layer._forward_post_hooks.values()]


def layout_rules(kind: Any, config: Any, *, to_files: bool) -> dict[str, Any] | None:
    """PaddleFormers' between its own layout and Hugging Face's. PaddleNLP has only its own."""
    if not hasattr(kind, "_gen_aoa_config"):
        return None
    if to_files and hasattr(kind, "_gen_inv_aoa_config"):
        return dict(kind._gen_inv_aoa_config(config))
    return {**kind._gen_aoa_config(config), "aoa_config_reverse": to_files}
