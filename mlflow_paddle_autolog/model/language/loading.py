"""A stored language model, for `load_model` and `load_weights`."""

from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from ...serving.language import opening, shards
from ...serving.language.opening import ADAPTER, ADAPTER_STEM, FOLDER, LORA_FILE
from ...serving.language.weights import LazyArrays, weights_of
from ...serving.spec import ModelSpec
from ...upstream import language_suites, paddle_core
from ..facts import Description, facts_of
from . import lora, sources
from .layouts import Unfit


def network_in(folder: Path, spec: ModelSpec, base_model: Any = None, **options: Any) -> Any:
    """The suite's class, or its `LoRAModel`. It does what it did when it is saved again."""
    stored = spec.graph.pretrained or {}
    base = base_model and language_suites.absolute(base_model)
    network = opening.open_network(folder, stored, base, **options)
    language_suites.note_source(language_suites.without_lora(network), base)  # and not its links
    defaults = {k: v for k, v in spec.defaults.items() if k not in ("device", "threads", "engine")}
    tokenizer = opening.open_tokenizer(folder, stored)
    facts_of(network).known = Description(spec.task.name, defaults=defaults, tokenizer=tokenizer)
    return network


def weights_for(network: Any, folder: Path, spec: ModelSpec) -> LazyArrays:
    """A network without an adapter gets the model's merged into it."""
    stored, adapter = spec.graph.pretrained or {}, shards.read(folder / ADAPTER, ADAPTER_STEM)
    kind = getattr(opening.suite_module(stored, "transformers"), stored["class_name"])
    has_lora = language_suites.has_lora(network)
    try:
        if has_lora and any(getattr(layer, "merged", False) for layer in network.sublayers()):
            raise Unfit("its adapter is merged now. Unmerge it first")
        if "base" in stored:
            own = weights_of(paddle_core.tensors_of(language_suites.without_lora(network)))
            weights = {key: weight for key, weight in own.items() if "lora_" not in key}
            opening.require_base(stored, weights, adapter, "this network")
        else:
            config = kind.config_class.from_pretrained(str(folder / FOLDER))
            weights = sources.weights_in(folder / FOLDER, kind, config)
        weights |= adapter
        if adapter:
            settings = lora.read_json(folder / ADAPTER / LORA_FILE)
            scaling = lora.Adapter(settings, frozenset(), None).scaling
            if not has_lora:
                weights = lora.merged(weights, scaling)
            elif scaling != network.lora_config.scaling:
                raise Unfit(f"its LoRA has the scaling {scaling:g}, and this one's differs")
    except Unfit as error:
        raise MlflowException.invalid_parameter_value(
            f"The model's weights do not fit this network, because {error}."
        ) from None
    return LazyArrays({"model." * has_lora + key: weight for key, weight in weights.items()})
