"""What PaddleNLP and PaddleFormers keep to themselves about a pretrained network."""

import copy
import importlib.util
import inspect
import os
import re
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

# Libraries even in a checkout. They patch Paddle, and work only when they are imported whole.
SUITES = "paddlenlp", "paddleformers"
_GENERATIVE = re.compile(r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration)(Deprecated)?")
_PARALLEL_SIZES = re.compile(r".*_(parallel|pp)_(degree|size)")

# The folder or name that each network was loaded from, which its config forgets.
_sources: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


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


def watch(model_utils: ModuleType) -> None:
    """For good: a script may load its network before it calls `autolog`, or never call that."""
    original: Callable[..., Any] = vars(model_utils.PretrainedModel)["from_pretrained"].__func__

    @wraps(original)
    def from_pretrained(kind: type, /, *args: Any, **kwargs: Any) -> Any:
        network = original(kind, *args, **kwargs)
        with suppress(TypeError):
            name = args[0] if args else kwargs["pretrained_model_name_or_path"]
            note_source(network, None if kwargs.get("subfolder") else name)
        return network

    model_utils.PretrainedModel.from_pretrained = classmethod(from_pretrained)


def source_of(network: Any) -> str | None:
    return _sources.get(network)


def local_folder(suite: str | None, name: str) -> Path | None:
    """Where a folder or a hub's model lies on this machine. Nothing is downloaded."""
    if os.path.isdir(name):
        return Path(name)
    with suppress(Exception):  # each hub has its own kinds
        find = module(suite, "utils.download").resolve_file_path
        return Path(find(name, ["config.json"], local_files_only=True)).parent
    return None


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


def generative_class(network: Any) -> Any:
    """The suite's class of a network that generates text. None for anything else."""
    if not any(suite in sys.modules for suite in SUITES):
        return None
    network = without_lora(network)
    rules = getattr(network, "__dict__", {}).get("_gen_aoa_config")  # as `paddlefleet`'s has them
    kinds = [rules.__self__] if rules else type(network).__mro__
    own = (k for k in kinds if suite_of(k) and _GENERATIVE.match(k.__name__))
    return next((named_class(suite_of(kind), kind.__name__) for kind in own), None)


def whole_config(config: Any, kind: type) -> Any:
    """A copy, for the whole network on one device."""
    config = copy.deepcopy(config)
    for name, value in vars(config).items():
        if _PARALLEL_SIZES.fullmatch(name) and isinstance(value, int):
            vars(config)[name] = min(value, 1)
    neutral = {"tensor_parallel_rank": 0, "sequence_parallel": False, "dpo_config": None}
    vars(config).update({k: v for k, v in neutral.items() if k in vars(config)})
    config.architectures = [kind.__name__.removesuffix("Deprecated")]
    return config


def generation_settings(network: Any, config: Any) -> dict[str, Any]:
    """The suites' defaults are left out, since other engines would take them for choices."""
    kind = module(suite_of(type(config)), "generation").GenerationConfig
    own = getattr(network, "generation_config", None) or kind.from_model_config(config)
    idle = {"max_length": 20, "no_repeat_ngram_size": 0}
    found = {k: v for k, v in own.to_diff_dict().items() if k not in idle or v != idle[k]}
    for name in ("_from_model_config", "use_cache"):
        found.pop(name, None)
    return found | {
        "decode_strategy": own.decode_strategy,
        "do_sample": own.decode_strategy == "sampling",
    }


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
