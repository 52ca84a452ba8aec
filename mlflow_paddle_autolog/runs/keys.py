"""Turns any name into a key that MLflow accepts."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any, TypeVar

from ..journal.operations import MAX_KEY_LENGTH
from ..offline.local.owners import MetricOwners, Party, warn_of_moved

T = TypeVar("T")

_REFUSED = re.compile(r"[^/\w.\- ]" if sys.platform == "win32" else r"[^/\w.\- :]")


def clean(name: object) -> str:
    # A key must also be a normalised relative path.
    parts = _REFUSED.sub("_", str(name)).split("/")
    key = "/".join("_" * max(len(part), 1) if part in ("", ".", "..") else part for part in parts)
    if key.startswith(".."):
        key = f"__{key[2:]}"
    if len(key) > MAX_KEY_LENGTH:
        digest = hashlib.sha256(key.encode()).hexdigest()[:8]
        key = f"{key[: MAX_KEY_LENGTH - 20]}_{digest}"
    return key


class SharedKey(str):
    """One that stock logs too. The script's points then join the plugin's, as they do there."""


class Keys:
    """Gives each name one key for good, and never the same key to two names."""

    def __init__(self) -> None:
        self._keys: dict[object, str] = {}
        self._taken: set[str] = set()

    def of(self, names: Iterable[object]) -> list[str]:
        names = list(names)
        new = dict.fromkeys(name for name in names if name not in self._keys)
        # Names that are valid as they stand go first, so that they keep their spelling.
        for name in sorted(new, key=lambda name: clean(name) != name):
            if name not in self._keys:
                self._assign(name)
        return [self._keys[name] for name in names]

    def applied_to(self, named: Mapping[Any, T]) -> dict[str, T]:
        try:
            return {self._keys[name]: value for name, value in named.items()}
        except KeyError:
            return dict(zip(self.of(named), named.values(), strict=True))

    def _assign(self, name: object) -> None:
        base = clean(name)
        options = (clean(f"{base}_{number}") if number > 1 else base for number in count(1))
        key = self._keys[name] = next(key for key in options if key not in self._taken)
        self._taken.add(key)


class MetricKeys(Keys):
    """The keys of one party's metrics. Where the other came first, they get a prefix."""

    def __init__(
        self, valid: Keys, owners: MetricOwners, party: Party, warn: Callable[..., None]
    ) -> None:
        super().__init__()
        self._valid, self._owners, self._party, self._warn = valid, owners, party, warn

    def _assign(self, name: object) -> None:
        [key] = self._valid.of([name])
        if isinstance(name, SharedKey):
            self._owners.share(key)
        self._keys[name] = self._owners.key_for(key, self._party)
        if self._keys[name] != key and self._party == "script":
            warn_of_moved([key], self._warn)
