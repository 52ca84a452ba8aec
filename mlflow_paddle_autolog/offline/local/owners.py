"""Whose each key of a run's metrics and params is: the script's or the plugin's."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Literal

from mlflow.entities import RunData

from ...journal.operations import MAX_KEY_LENGTH, MAX_TAG_LENGTH, SCRIPT_PREFIX, Params

Party = Literal["script", "autolog"]

PREFIXES: dict[Party, str] = {"script": SCRIPT_PREFIX, "autolog": "autolog."}
# These tags list, as JSON, the keys that trainings logged. Those of the plugin's have the mark.
TAG, OWN_MARK = "mlflow.paddle.metrics", ".own"


def listing_tags(name: str, keys: Collection[str]) -> dict[str, str]:
    """Each is named after its value. So none ever changes, and they can be sent in any order."""
    pages: list[list[str]] = []
    room = 0
    for key in sorted(keys):
        if (size := len(json.dumps(key)) + 2) > room:
            pages.append([])
            room = MAX_TAG_LENGTH
        pages[-1].append(key)
        room -= size
    texts = map(json.dumps, pages)
    return {f"{name}.{hashlib.sha256(text.encode()).hexdigest()[:12]}": text for text in texts}


def listed_keys(name: str, tags: Mapping[str, str]) -> list[str]:
    found: list[str] = []
    for text in (text for tag, text in tags.items() if tag.startswith(f"{name}.")):
        with suppress(ValueError, TypeError):  # a tag can be edited
            found += dict.fromkeys(json.loads(text))
    return found


class MetricOwners:
    def __init__(self) -> None:
        self._owners: dict[str, Party | Literal["both"]] = {}

    def key_for(self, key: str, party: Party) -> str:
        """Where a metric of this party's goes. The first to ask for a key gets it."""
        if self._owners.setdefault(key, party) in (party, "both"):
            return key
        aside = (PREFIXES[party] + key)[:MAX_KEY_LENGTH]
        self._owners.setdefault(aside, party)
        return aside

    def share(self, key: str) -> None:
        """For one that stock logs too, to which a script may mean to add."""
        if not self.is_autologs(key):
            self._owners[key] = "both"

    def is_autologs(self, key: str) -> bool:
        return self._owners.get(key) == "autolog"

    def take_in(self, keys: Collection[str], tags: Mapping[str, str]) -> None:
        """For the metrics that other processes logged, or this one before it trained."""
        if new := set(keys) - self._owners.keys():
            marked = {name: text for name, text in tags.items() if f"{OWN_MARK}." in name}
            for key in listed_keys(TAG, marked):
                self._owners.setdefault(key, "autolog")
            of_trainings = set(listed_keys(TAG, tags))
            if of_trainings or "paddle.autolog_version" not in tags:  # 0.1 did not list its keys
                for key in new - of_trainings:
                    self._owners.setdefault(key, "script")


def warn_of_moved(keys: Collection[str], warn: Callable[..., None]) -> None:
    warn(
        f"Autologging has already logged the metrics {sorted(keys)}, so the script's are logged "
        f"under {SCRIPT_PREFIX}<key>.",
        topic="script metrics",
    )


class RunParams:
    """A run's params, and which of them autologging took before the script could."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self._autologged: set[str] = set()
        self._scripts: set[str] = set()

    def add(self, params: Params) -> None:
        placed = params.beside(self.values)
        (self._scripts if params.by_script else self._autologged).update(placed)
        self.values = placed | self.values

    def take_in(self, stored: RunData) -> None:
        self.values = self.values | stored.params
        # A training sets this tag before its first param.
        if "paddle.autolog_version" not in stored.tags:
            self._scripts.update(stored.params)

    def key_for(self, key: str, value: str) -> str:
        """Where a param of the script's goes."""
        aside = (SCRIPT_PREFIX + key)[:MAX_KEY_LENGTH]
        is_taken = key in self._autologged and key not in self._scripts
        return aside if is_taken and (self.values[key] != value or aside in self.values) else key

    def clashes(self, wanted: Mapping[str, str]) -> list[str]:
        return [key for key, value in wanted.items() if self.values.get(key, value) != value]
