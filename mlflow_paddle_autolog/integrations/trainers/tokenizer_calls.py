"""Notes how a script calls its tokenizer, since no tokenizer remembers where it has cut."""

import importlib
from contextlib import suppress
from typing import Any

from ...model.token_batches import Cut, calls_of
from ..adapter import Function
from ..front_end import FrontEnd

_BASES = {
    "paddlenlp": ("tokenizer_utils_base", "PretrainedTokenizerBase"),
    "paddleformers": ("tokenizer_utils", "PaddleTokenizerMixin"),
}


def _note(tokenizer: Any, text: Any = "", *others: Any, **options: Any) -> None:
    calls, is_split = calls_of(tokenizer), bool(options.get("is_split_into_words"))
    length = options.get("max_length") or options.get("max_seq_len") or (*others, None, None)[1]
    strategy = options.get("truncation") or options.get("truncation_strategy")
    if not strategy and length and not options.get("padding"):  # as the suites do
        strategy = True
    if strategy and strategy != "do_not_truncate":
        name = "longest_first" if strategy is True else getattr(strategy, "value", strategy)
        calls.cuts[Cut(int(length or tokenizer.model_max_length), name)] += 1
    is_one = isinstance(text, str) or (is_split and all(isinstance(word, str) for word in text))
    calls.texts += 1 if is_one else len(text)
    calls.leaves_out_special_tokens |= options.get("add_special_tokens") is False
    if is_split:
        calls.longest_word = max([calls.longest_word, *map(len, text if is_one else text[0])])


def _call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    with suppress(TypeError, ValueError, LookupError):  # then the batches tell
        _note(*args, **kwargs)
    return result


def watch(front_end: FrontEnd) -> None:
    module, name = _BASES[front_end.name]
    base = getattr(importlib.import_module(f"{front_end.name}.transformers.{module}"), name)
    front_end.wrap(base, "__call__", _call)
