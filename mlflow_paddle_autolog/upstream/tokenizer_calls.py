"""Notes how a script calls its tokenizer, since no tokenizer remembers where it has cut."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from ..patching import Patch

# For each suite, a class that has or inherits the methods which all its tokenizers use.
_BASES = {"paddlenlp": "PretrainedTokenizer", "paddleformers": "PreTrainedTokenizerFast"}
NO_LIMIT = 10**9  # a tokenizer without one has a far larger number
_MOST_STYLES = 64


class Style(NamedTuple):
    """A way to make rows of texts."""

    length: int = NO_LIMIT
    strategy: str = "longest_first"
    width: int = 0  # that every row is padded to
    has_special_tokens: bool = True
    by_character: bool = False


class Use(NamedTuple):
    texts: int = 0
    longest: int = 0  # of the rows that came out


Calls = dict[Style, Use]  # the style that was used last comes last

_calls: "weakref.WeakKeyDictionary[Any, Calls]" = weakref.WeakKeyDictionary()
_is_unwatched = ContextVar("is_unwatched", default=False)


@contextmanager
def unwatched() -> Iterator[None]:
    before = _is_unwatched.set(True)
    try:
        yield
    finally:
        _is_unwatched.reset(before)


def calls_of(tokenizer: Any) -> Calls:
    return dict(_calls.get(tokenizer, {}))


def _style(tokenizer: Any, given: Mapping[str, Any], words: Any) -> Style:
    asked = given.get("max_length") or given.get("max_seq_len")
    length = int(min(asked or tokenizer.model_max_length, NO_LIMIT))
    padding = "max_length" if given.get("pad_to_max_seq_len") else given.get("padding")
    strategy = given.get("truncation") or given.get("truncation_strategy")
    strategy = strategy or bool(asked and not given.get("padding"))  # as the suites do
    return Style(
        length if strategy and strategy != "do_not_truncate" else NO_LIMIT,
        next((name for name in ("only_first", "only_second") if strategy == name), "longest_first"),
        length if padding == "max_length" and length < NO_LIMIT else 0,
        given.get("add_special_tokens", True) is not False,
        bool(given.get("is_split_into_words")) and all(len(word) == 1 for word in words),
    )


def _note(result: Any, tokenizer: Any, text: Any = (), text_pair: Any = None, **given: Any) -> None:
    ids = result["input_ids"] if isinstance(result, Mapping) else result
    if shape := getattr(ids, "shape", None):  # a tensor is not read, since it may be on a GPU
        lengths = [shape[-1]] * (shape[0] if shape[1:] else 1)
    else:
        lengths = list(map(len, ids)) if ids and hasattr(ids[0], "__len__") else [len(ids)]
    words = (word for part in text for word in ([part] if isinstance(part, str) else part))
    calls, style = _calls.setdefault(tokenizer, {}), _style(tokenizer, given, words)
    texts, longest = calls.pop(style, Use())
    calls[style] = Use(texts + len(lengths), max(longest, *lengths))
    if len(calls) > _MOST_STYLES:
        del calls[next(iter(calls))]


def _call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _is_unwatched.get():
        return original(*args, **kwargs)
    with unwatched():  # these methods call each other
        result = original(*args, **kwargs)
    with suppress(TypeError, ValueError, LookupError, AttributeError):  # then the batches tell
        _note(result, *args, **kwargs)
    return result


def watch(module: ModuleType) -> None:
    """For good: a script may tokenize before it calls `autolog`, or never call that."""
    lineage = getattr(module, _BASES[module.__name__.partition(".")[0]], object).__mro__[:-1]
    for name in ("__call__", "encode", "batch_encode"):
        if owner := next((kind for kind in lineage if name in vars(kind)), None):
            Patch(owner, name, _call)
