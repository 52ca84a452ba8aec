"""What a network of PaddleNLP or PaddleFormers says of itself, in its class and its config."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..serving.config import Config
from ..serving.graphs import Graph
from ..upstream.language_suites import SUITES
from .example_batches import forward_arguments
from .facts import Description, NetworkFacts
from .training_data import class_names

TOKENIZERS_NAMES = "input_ids", "token_type_ids", "attention_mask", "position_ids"
FOLDERS = "config", "tokenizer"  # in a model, as the suite's `from_pretrained` opens them
_TASKS: dict[Any, str] = {"multi_label_classification": "multilabel", "regression": "regression"}
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "last", "max_tokens": "max"}


def _kind(network: Any, config: Any, labels: Sequence[Any]) -> str:
    """As the suite's own classifiers choose their loss."""
    if told := _TASKS.get(getattr(config, "problem_type", None)):
        return told
    lineage = " ".join(kind.__name__ for kind in type(network).__mro__)
    if "TokenClassification" in lineage:
        return "token-classification"
    if "SequenceClassification" not in lineage or len(labels) != 1:
        return "auto"
    if getattr(network, "num_labels", None) == 1:
        return "regression"
    return "multiclass" if labels[0].is_integer() else "multilabel"


def describe(network: Any, tokenizer: Any, labels: Sequence[Any] = ()) -> Description:
    """`labels` are those of a training batch."""
    config = getattr(network, "config", None)
    names = class_names(getattr(config, "id2label", None))
    graph = Graph(classes=names if names and names[0] != "LABEL_0" else None)  # or placeholders

    # A Trainer may have an image processor in its place.
    tokenizer, other = (tokenizer, None) if hasattr(tokenizer, "encode") else (None, tokenizer)

    def write_files(folder: Path) -> None:
        for name, part in zip(FOLDERS, (config, other), strict=True):
            if hasattr(part, "save_pretrained"):
                part.save_pretrained(str(folder / name))  # type: ignore[union-attr]

    kind = _kind(network, config, labels)
    return Description(kind, graph=graph, write_files=write_files, tokenizer=tokenizer)


def input_names(network: Any, offered: Sequence[str]) -> list[str]:
    """`forward`'s arguments, and those of a tokenizer's `offered` that its `**kwargs` may read."""
    named, _ = forward_arguments(network)
    forward = inspect.unwrap(type(network).forward)
    is_suites = forward.__module__.startswith(SUITES)
    is_open = bool(inspect.getfullargspec(forward).varkw) and not is_suites
    others = [name for name in offered if name in TOKENIZERS_NAMES and name not in named]
    return [*named, *others * is_open] if named else list(offered)


def may_take_text(facts: NetworkFacts, tokenizer: Any, example: Any) -> bool:
    is_text = isinstance(example[0] if isinstance(example, list) and example else example, str)
    has_tokenizer = tokenizer is not None or facts.known.tokenizer is not None
    return is_text or has_tokenizer or bool(facts.known.task and facts.known.task.needs_text)


def _configs(network: Any) -> list[Any]:
    """Its own, and those of the pretrained networks inside it."""
    layers = [] if network is None else network.sublayers(include_self=True)
    return [layer.config for layer in layers if hasattr(layer, "config")]


def positions(network: Any) -> int | None:
    """How many tokens it can take."""
    counts = (getattr(config, "max_position_embeddings", None) for config in _configs(network))
    count = next((each for each in counts if isinstance(each, int) and each > 0), None)
    # RoBERTa and ERNIE-M have 514, and begin with the third.
    return count - 2 if count and count > 64 and count % 64 == 2 else count


def own_pooling(network: Any, tokenizer: Any) -> Config:
    """That of the sentence-transformers folder which it was loaded from, if it was."""
    owners = [*_configs(network), tokenizer]
    names = [getattr(each, "name_or_path", None) for each in owners]
    vocabulary = getattr(tokenizer, "init_kwargs", {}).get("vocab_file")
    folders = [Path(name) for name in names if name] + [Path(vocabulary or ".").parent] * bool(
        vocabulary
    )
    for folder in (each for each in folders if (each / "modules.json").is_file()):
        modules = {
            module["type"].rpartition(".")[2]: folder / module["path"] / "config.json"
            for module in json.loads((folder / "modules.json").read_bytes())
        }
        if "Pooling" in modules and modules["Pooling"].is_file():
            settings = json.loads(modules["Pooling"].read_bytes())
            modes = [k.removeprefix("pooling_mode_") for k, v in settings.items() if v is True]
            modes = [each for each in modes if each != "include_prompt"] or [
                settings.get("pooling_mode", "mean")
            ]
            pooling = "+".join(_POOLINGS.get(mode, mode) for mode in modes)
            return {"pooling": pooling, "normalize": "Normalize" in modules}
    return {}
