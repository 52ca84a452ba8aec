"""What `paddleformers-cli train` knows and does not pass to its Trainer."""

import json
import re
from pathlib import Path
from typing import Any

from .callers import nearest_caller

_MARK = "Qx7Z"  # stands for a message's content
_JINJA = (
    "{%%- set has_system = messages[0].role == 'system' -%%}"
    "{{- (%s ~ messages[0].content ~ %s) if has_system else %s -}}"
    "{%%- for message in (messages[1:] if has_system else messages) -%%}"
    "{%%- if message.role != loop.cycle('user', 'assistant') -%%}"
    "{{- raise_exception('user and assistant must take turns') -}}"
    "{%%- endif -%%}"
    "{{- message.content ~ (%s if message.role == 'user' else %s if loop.last else %s) -}}"
    "{%%- endfor -%%}"
)


def _variables(function: str) -> dict[str, Any]:
    def is_it(frame: Any) -> bool:
        is_own = frame.f_globals.get("__name__", "").startswith("paddleformers.cli.")
        return is_own and bool(re.fullmatch(function, frame.f_code.co_name))

    return dict(frame.f_locals) if (frame := nearest_caller(is_it)) else {}


def settings() -> dict[str, Any]:
    """Those of the YAML file and the command line. Empty if that command is not the caller."""
    given = _variables("_training_function").get("args")
    return dict(given) if isinstance(given, dict) else {}


def has_written(folder: Path) -> bool:
    """The pickle of its arguments names its module, and is not opened."""
    file = folder / "training_args.bin"
    return file.is_file() and b"paddleformers.cli" in file.read_bytes()


def chat_format(tokenizer: Any) -> tuple[str | None, str | None]:
    """Its `template` in Jinja, unless the tokenizer has the same, and the text that ends it."""
    data = _variables("run_(sft|dpo)").get("dataset_config", {})
    if not (template := data.get("template_instance")) or not data.get("use_template", True):
        return None, None

    def prompt(system: str | None, turns: int) -> str:
        messages = [{"role": role, "content": _MARK} for role in ["user", "assistant"] * turns]
        parts = [
            ids for pair in template.encode_multiturn(tokenizer, messages, system) for ids in pair
        ]
        ids = [token for part in parts[:-1] for token in part]
        first = tokenizer.bos_token_id if template.auto_add_bos else None
        return tokenizer.decode([first] * (first not in (None, ids[0])) + ids)

    last, chat = (
        template.suffix[-1],
        [{"role": r, "content": _MARK} for r in ("user", "assistant", "user")],
    )
    options = {"tokenize": False, "add_generation_prompt": True}
    if tokenizer.chat_template and tokenizer.apply_chat_template(chat, **options) == prompt(
        None, 2
    ):
        return None, last
    start, after_user, after_assistant, _ = prompt(None, 2).split(_MARK)
    before_system, after_system, _ = prompt(_MARK, 1).split(_MARK)
    texts = before_system, after_system, start, after_user, last, after_assistant
    return _JINJA % tuple(json.dumps(text, ensure_ascii=False) for text in texts), last
