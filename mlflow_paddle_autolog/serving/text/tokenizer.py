"""Splits a text into tokens, with the `tokenizers` library or else with the suite's own class."""

import importlib
import inspect
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import mlflow_error, refuse

Span = tuple[int, int]  # of characters

_PROBES = "a 一 1", "b 二 2 ."


class Row(NamedTuple):
    """One sequence as the network takes it, without padding."""

    ids: list[int]
    types: list[int]


class Template(NamedTuple):
    """The special tokens around a text or a pair: each id with its type. None stands for a text."""

    slots: Sequence[tuple[int | None, int]]

    @property
    def size(self) -> int:
        return sum(token is not None for token, _ in self.slots)

    @property
    def start(self) -> int:
        """The place of the first text."""
        return [token for token, _ in self.slots].index(None)

    def bare(self) -> "Template":
        return Template([(None, 0) for token, _ in self.slots if token is None])

    def filled(self, *texts: list[int]) -> Row:
        row, parts = Row([], []), iter(texts)
        for token, kind in self.slots:
            ids = next(parts) if token is None else [token]
            row.ids.extend(ids)
            row.types.extend([kind] * len(ids))
        return row


class Tokenizer:
    def ids(self, text: str) -> list[int]:
        """Without special tokens, and not cut."""
        raise NotImplementedError

    def tokens(self, text: str) -> tuple[list[int], list[Span]]:
        """The same ids, and where in the text each comes from."""
        raise NotImplementedError

    def row(self, *texts: str) -> Row:
        """Of a text or a pair, with the special tokens."""
        raise NotImplementedError

    def _template(self, texts: Sequence[str]) -> Template | None:
        ids, types = self.row(*texts)
        types = types if len(types) == len(ids) else [0] * len(ids)
        slots: list[tuple[int | None, int]] = []
        done = 0
        for own in map(self.ids, texts):
            places = (at for at in range(done, len(ids)) if ids[at : at + len(own)] == own)
            if not own or (at := next(places, None)) is None:
                return None
            slots += [*zip(ids[done:at], types[done:at], strict=True), (None, types[at])]
            done = at + len(own)
        return Template([*slots, *zip(ids[done:], types[done:], strict=True)])

    @cached_property
    def single(self) -> Template | None:
        """None if it does more than to put tokens around the text."""
        return self._template(_PROBES[:1])

    @cached_property
    def pair(self) -> Template | None:
        try:
            return self._template(_PROBES)
        except Exception:  # each suite has its own way to say that it takes no pairs
            return None


class LibraryTokenizer(Tokenizer):
    """It takes one text at a time: a batch starts threads, and those warn at every later fork."""

    def __init__(self, core: Any, lowers_added_tokens: bool = False) -> None:
        """An uncased suite finds an added token in any case, but not under accents.

        The library can only overlook both or neither.
        """
        self.core = core
        added = core.get_added_tokens_decoder().values() if lowers_added_tokens else ()
        self._added = {token.content for token in added}
        words = sorted(self._added, key=len, reverse=True)
        forms = [f"(?{'i' * (word == word.lower())}:{re.escape(word)})" for word in words]
        is_needed = any(word == word.lower() != word.upper() for word in words)
        self._any_case = re.compile("|".join(forms)) if is_needed else None

    def _lowered(self, found: re.Match[str]) -> str:
        is_other_case = found[0] not in self._added and found[0].lower() in self._added
        return found[0].lower() if is_other_case else found[0]

    def _encode(self, *texts: str, **options: bool) -> Any:
        if self._any_case:
            texts = tuple(self._any_case.sub(self._lowered, text) for text in texts)
        return self.core.encode(*texts, **options)

    @classmethod
    def open(cls, file: Path, lowers_added_tokens: bool) -> "LibraryTokenizer":
        try:
            import tokenizers
        except ImportError:
            raise refuse(
                'Text needs a library. Install it with: pip install "tokenizers<1"'
            ) from None
        if not tokenizers.__version__.startswith("0."):
            raise mlflow_error(
                f"This model cannot use tokenizers {tokenizers.__version__}. Install the version "
                "that its requirements.txt names."
            )
        try:
            return cls(tokenizers.Tokenizer.from_file(str(file)), lowers_added_tokens)
        except Exception as error:
            raise mlflow_error(f"The model's {file.name} cannot be read: {error}") from None

    def ids(self, text: str) -> list[int]:
        return self._encode(text, add_special_tokens=False).ids

    def tokens(self, text: str) -> tuple[list[int], list[Span]]:
        encoding = self._encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def row(self, *texts: str) -> Row:
        encoding = self._encode(*texts)
        return Row(encoding.ids, encoding.type_ids)


class SuiteTokenizer(Tokenizer):
    def __init__(self, own: Any) -> None:
        self.own = own

    @classmethod
    def open(
        cls, folder: Path, module: str, class_name: str, whole_tokens: list[str] | None
    ) -> "SuiteTokenizer":
        try:
            kind = getattr(importlib.import_module(module), class_name)
        except ImportError as error:
            raise refuse(
                f"Text needs {module.partition('.')[0]} installed, and Paddle with it ({error}). "
                "Without them, send token ids."
            ) from None
        own = kind.from_pretrained(str(folder))
        if whole_tokens is not None:  # `from_pretrained` adds the special ones, and `__init__` not
            own.unique_no_split_tokens = list(whole_tokens)
            own._create_trie(whole_tokens)
        return cls(own)

    def ids(self, text: str) -> list[int]:
        return list(self.own.convert_tokens_to_ids(self.own.tokenize(text)))

    def tokens(self, text: str) -> tuple[list[int], list[Span]]:
        ids, spans = self.ids(text), None
        try:
            if hasattr(self.own, "get_offset_mapping"):
                spans = self.own.get_offset_mapping(text)
            else:
                options = {"add_special_tokens": False, "return_offsets_mapping": True}
                spans = self.own(text, verbose=False, **options)["offset_mapping"]
        except (ValueError, LookupError, NotImplementedError):
            pass
        if spans is None or len(spans) != len(ids) or spans != sorted(spans):
            raise refuse(
                f"{type(self.own).__name__} cannot tell where its tokens lie in {text[:40]!r}, so "
                "there are no entities. Ask for output='raw'."
            )
        return ids, spans

    def row(self, *texts: str) -> Row:
        # Or it would warn of a long text. DistilBERT's takes no such option.
        quiet = {"verbose": False} if "kwargs" in inspect.signature(self.own).parameters else {}
        found = self.own(*texts, return_token_type_ids=True, **quiet)
        return Row(list(found["input_ids"]), list(found.get("token_type_ids", ())))
