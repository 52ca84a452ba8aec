"""Writes a tokenizer into a model, in the lightest form that is proved to give the same ids."""

import importlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from ..faults import Reporter
from ..gate import clean_files
from ..serving.graphs import short_reason
from ..serving.tasks.tokenized_text import TokenizedText
from ..serving.text.tokenizer import LibraryTokenizer, SuiteTokenizer, Tokenizer
from ..signals.interruptions import is_interruption
from ..upstream.language_suites import SUITES
from ..upstream.tokenizer_calls import unwatched

FILE = "tokenizer.json"
_CHAT = [{"role": role, "content": "a 一"} for role in ("user", "assistant", "user")]
_MOST_TRIED, _WORDS_TRIED, _CHARACTERS_TRIED = 32, 200, 2000
_AWKWARD = [
    "The Quick brown fox doesn't pay $1,234.50 (e.g. at 9:30am) to a_b@example.com!",
    "百度飞桨PaddleNLP是2019年发布的，支持“中文”、𠮷和〇。 ＡＢＣ１２３",  # noqa: RUF001
    "Café naïve Zürich Ångström cafe\u0301 İstanbul Straße ǅ ﬁn Øre ΟΔΟΣ Привет",
    "ひらがな カタカナ がぎ 한국어 हिन्दी में ภาษาไทย مَرْحَبًا",
    "ok👍🏽 👨\u200d👩\u200d👧 ❤\ufe0f 🇨🇳 a🙂b \U0001fa77 \U0001fae9",
    "①② ⑩ Ⅳ 25℃ 5㎏ ½ x² 5µm nº1 ™ €5 a+b=c ±1",
    " leading,  double\tand\r\nother\u00a0spaces\u3000here\u2028too \n\n",
    "nul\x00 bell\x07 soft\u00adhyphen zero\u200bwidth \ufeffmark \ufffd \ue000",
    "a" * 120 + " b",
    "",
]


class UnusableTokenizer(Exception):
    """The text follows the word "because"."""


def _trials(own: Any, texts: Iterable[str], rows: Iterable[Sequence[int]]) -> list[str]:
    """With its own words too, since with a small vocabulary all else is unknown anyway."""
    whole = list(dict.fromkeys([*map(str, own.all_special_tokens), *own.get_added_vocab()]))
    whole = whole[:_MOST_TRIED] + whole[_MOST_TRIED:][-_MOST_TRIED:]
    found = [f"{w} a {w} b{w}c {w}, 一{w}二 {w.lower()} {w.upper()} {w}" for w in whole]
    found += [f"{w[:1]}\u0301{w[1:]} {w[:1]}\u200b{w[1:]}" for w in whole]
    spread = range(0, own.vocab_size, own.vocab_size // _WORDS_TRIED + 1)
    for ids in [spread, *islice(rows, _MOST_TRIED)]:
        with suppress(Exception):  # ids that it does not know
            text = own.decode(list(ids))[:_CHARACTERS_TRIED]
            found += [text, text.upper(), text.title()] if ids is spread else [text]
    return [*(text[:_CHARACTERS_TRIED] for text in islice(texts, _MOST_TRIED)), *_AWKWARD, *found]


def _difference(found: Tokenizer, suite: SuiteTokenizer, trials: Sequence[str]) -> str | None:
    """A text for which the ids differ."""
    if (
        (single := found.single) is None
        or single != suite.single
        or (suite.pair and found.pair != suite.pair)
    ):
        return "its special tokens"
    for text in trials:
        try:
            expected = suite.row(text).ids
        except Exception:  # the suite's has no answer to compare with
            continue
        if single.filled(found.ids(text)).ids != expected:
            return repr(text[:60])
    return None


def is_librarys(tokenizer: Any) -> bool:
    return type(tokenizer).__module__.partition(".")[0] == "tokenizers"


@contextmanager
def borrowed(own: Any) -> Iterator[None]:
    """Calls of it in the block leave no trace."""
    # A fast one keeps the cutting and the padding of its last call.
    core = getattr(own, "backend_tokenizer", None)
    truncation, padding = (core.truncation, core.padding) if core else (None, None)
    try:
        with unwatched():
            yield
    finally:
        if core and truncation:
            core.enable_truncation(**truncation)
        if core and padding:
            core.enable_padding(**padding)


def _class_to_open(own: Any) -> tuple[str | None, str | None]:
    """The suite's module and class. The user's subclass is not where the model is served."""
    for kind in type(own).__mro__:
        for module in (f"{suite}.transformers" for suite in SUITES if suite in sys.modules):
            if kind.__module__.startswith(module):
                is_known = hasattr(importlib.import_module(module), kind.__name__)
                is_generic = "Mixin" in kind.__name__ or not is_known
                return module, "AutoTokenizer" if is_generic else kind.__name__
    return None, None


def _write_converted(
    suite: SuiteTokenizer, task: TokenizedText, file: Path, trials: Sequence[str]
) -> str | None:
    """Returns why it has not."""
    if not _has_library():
        return "this package's extra `text` is not installed"
    from .tokenizer_conversion import converted

    try:
        if (core := converted(suite)) is None:
            return "the `tokenizers` library has no form of it"
        core.save(str(file), pretty=False)
        if (text := _difference(task.open_tokenizer(file), suite, trials)) is None:
            return None
        reason = f"the `tokenizers` library gives other ids for {text}"
    except Exception as error:  # the library raises no narrower kind
        reason = f"the `tokenizers` library refuses it ({short_reason(error)})"
    file.unlink(missing_ok=True)
    return reason


def _whole_tokens(own: Any) -> list[str] | None:
    is_slow = hasattr(own, "tokens_trie") and hasattr(own, "unique_no_split_tokens")
    return list(map(str, own.unique_no_split_tokens)) if is_slow else None


def _write_suites(
    folder: Path, suite: SuiteTokenizer, trials: Sequence[str], reporter: Reporter
) -> TokenizedText:
    own, name = suite.own, type(suite.own).__name__
    module, class_name = _class_to_open(own)
    task = TokenizedText(module, class_name, None, favours_longer=hasattr(own, "backend_tokenizer"))
    own.save_pretrained(str(folder / task.path))
    clean_files(folder / task.path)
    lowers = not task.favours_longer and bool(getattr(own, "do_lower_case", False))
    light = replace(task, file=FILE, lowers_added_tokens=lowers)
    if (reason := _write_converted(suite, light, folder / FILE, trials)) is None:
        return light
    if module is None:
        raise UnusableTokenizer(f"{name} belongs to no suite, and {reason}")
    task = replace(task, whole_tokens=_whole_tokens(own))
    if text := _difference(task.open_tokenizer(folder / task.path), suite, trials):
        raise UnusableTokenizer(f"{name} gives other ids for {text} once it is saved")
    reporter.inform(f"The model needs {module.partition('.')[0]} for {name}, because {reason}.")
    return task


def _has_library() -> bool:
    return bool(find_spec("tokenizers")) and importlib.import_module("tokenizers").__version__ < "1"


@contextmanager
def _saving(own: Any) -> Iterator[None]:
    """Whatever the suite raises in the block becomes `UnusableTokenizer`."""
    try:
        yield
    except Exception as error:
        is_of_disk = isinstance(error, OSError) and error.errno
        if isinstance(error, UnusableTokenizer) or is_of_disk or is_interruption(error):
            raise
        raise UnusableTokenizer(
            f"{type(own).__name__} cannot be saved and opened ({short_reason(error)})"
        ) from None


def write(
    folder: Path, own: Any, texts: Iterable[str], rows: Iterable[Sequence[int]], reporter: Reporter
) -> tuple[TokenizedText, Tokenizer]:
    """Some real `texts` and `rows` of ids are among those tried. Raises `UnusableTokenizer`."""
    with _saving(own):
        if is_librarys(own):
            if not _has_library():
                raise UnusableTokenizer("it needs a version of `tokenizers` below 1")
            from .tokenizer_conversion import copy_of

            (core := copy_of(own)).save(str(folder / FILE), pretty=False)
            task = TokenizedText(None, None, None, file=FILE, favours_longer=True)
            return task, LibraryTokenizer(core)
        suite = SuiteTokenizer(own)
        return _write_suites(folder, suite, _trials(own, texts, rows), reporter), suite


def _chat_in(tokenizer: Any) -> str | None:
    from ..serving.language.engine import rendered

    with suppress(MlflowException):
        return rendered(tokenizer, _CHAT)
    return None


def write_for_suite(folder: Path, own: Any, chat_template: str | None) -> dict[str, Any]:
    """As `write`, for a model that needs its suite anyway. Returns how `SuiteTokenizer` opens it.

    `chat_template` takes the place of its own.
    """
    module, class_name = _class_to_open(own)
    if module is None:
        raise UnusableTokenizer("a language model needs a tokenizer of its suite")
    how: dict[str, Any] = {
        "module": module,
        "class_name": class_name,
        "whole_tokens": _whole_tokens(own),
    }
    with _saving(own), borrowed(own):
        expected, chat = {}, _chat_in(own)
        for text in _trials(own, (), ()):
            with suppress(Exception):  # it then has no answer to compare with
                expected[text] = own(text)["input_ids"]
        own.save_pretrained(str(folder))
        if is_dataclass(turns := getattr(own, "chat_template", None)):  # some classes forget it
            (folder / "chat_template.json").write_text(json.dumps(vars(turns)), encoding="utf-8")
        if chat_template:
            (folder / "chat_template.jinja").write_text(chat_template, encoding="utf-8")
        clean_files(folder)
        found, name = SuiteTokenizer.open(folder, **how).own, type(own).__name__
        for text, ids in expected.items():
            if found(text)["input_ids"] != ids:
                raise UnusableTokenizer(
                    f"{name} gives other ids for {text[:60]!r} once it is saved"
                )
        if not chat_template and _chat_in(found) != chat:
            raise UnusableTokenizer(f"{name} has another chat template once it is saved")
    return how
