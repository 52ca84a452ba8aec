"""A model's generation config, and the length of its context."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...serving.language.opening import GENERATION_FILE
from ...upstream import language_suites
from .lora import read_json

_LIMITS = "max_position_embeddings", "max_sequence_length", "n_positions", "seq_length"
_CONTEXT = 8192  # of a network whose config names none


def context_of(config: Any) -> int:
    """How many tokens it can take."""
    config = getattr(config, "text_config", None) or config
    return next(filter(None, (getattr(config, name, None) for name in _LIMITS)), _CONTEXT)


def generation_in(folder: Path | None) -> dict[str, Any]:
    return (
        read_json(folder / GENERATION_FILE)
        if folder and (folder / GENERATION_FILE).is_file()
        else {}
    )


def with_tokens(settings: Mapping[str, Any], *others: Any) -> dict[str, Any]:
    """Each of the `others` is a further token that ends a reply, or a list of them, or None."""
    given = settings.get("eos_token_id"), *others
    listed = [each for end in given for each in (end if isinstance(end, list) else [end])]
    found = [end for at, end in enumerate(listed) if end is not None and end not in listed[:at]]
    return {**settings, "eos_token_id": found if found[1:] else next(iter(found), None)}


def with_ends(settings: Mapping[str, Any], tokenizer: Any, last_text: str | None) -> dict[str, Any]:
    """A reply also ends where the tokenizer and the chat template end it."""
    last = tokenizer.encode(last_text, add_special_tokens=False) if tokenizer and last_text else []
    return with_tokens(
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
    return with_tokens(own, config.eos_token_id, generation_in(folder).get("eos_token_id"))
