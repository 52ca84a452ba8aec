"""Finds the secrets among the entries of what a pickle holds whole."""

import functools
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from ...credentials import without_secrets
from .needs import Needs

AS_TEXT = "a mask for each secret"  # among what is wanted, if the code insists on a text
_MOST_ENTRIES = 1000  # more are data
_OF_WORDS = re.compile(r"(?i)vocab|label|class(?!if)|categor|intent|lemma|synonym|words|2id|id2")


@functools.lru_cache(maxsize=4096)
def _is_secret(name: str, texts: tuple[str, ...]) -> bool:
    entry = {name: texts[0] if len(texts) == 1 else list(texts)}
    return without_secrets(entry) != entry


def _texts(value: object) -> tuple[str, ...]:
    items: Any = value if type(value) in (list, tuple) else [value]
    if len(items) > _MOST_ENTRIES or not all(type(item) in (str, bytes) for item in items):
        return ()
    return tuple(os.fsdecode(item[:4000]) for item in items if item)


class SecretEntries:
    def __init__(self, needs: Needs, wanted: Collection[str]) -> None:
        self._needs, self._wanted = needs, wanted
        self.are_masked = AS_TEXT in wanted
        self._of_words: dict[int, object] = {}
        self._fields: dict[str, str] = {}  # their names, by their defaults

    def note_name(self, label: str, value: object) -> None:
        """In a vocabulary or a map of labels, `password` is a word like any other."""
        if _OF_WORDS.search(label.partition(" in ")[0].rpartition(".")[2]):
            self._of_words[id(value)] = value

    def note_fields(self, members: Mapping[str, Any]) -> None:
        """pydantic keeps the default of a class's field in several places, without its name."""
        fields = members.get("__pydantic_fields__", members.get("model_fields"))
        for name, field in fields.items() if type(fields) is dict else ():
            default = getattr(field, "default", None)
            if type(default) is str and _is_secret(name, (default,)):
                self._fields[default] = name

    def labels(self, holder: object, entries: Mapping[Any, Any]) -> dict[Any, str]:
        """For each entry to leave out, by its key."""
        found: dict[Any, str] = {}
        if id(holder) in self._of_words or len(entries) > _MOST_ENTRIES:
            return found
        for key, value in list(entries.items()):
            if type(key) in (str, bytes) and (texts := _texts(value)):
                name = os.fsdecode(key)
                name = self._fields.get(texts[0], name) if name == "default" else name
                if not name.startswith("__") and _is_secret(name, texts):
                    label = f"the secret {name!r}"
                    if label not in self._wanted and not self._needs.spells_out(name):
                        found[key] = label
        return found
