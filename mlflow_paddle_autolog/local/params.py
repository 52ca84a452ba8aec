"""A run's params, and which of them autologging took before the script could."""

from collections.abc import Mapping

from mlflow.entities import RunData

from ..journal.operations import MAX_KEY_LENGTH, SCRIPT_PREFIX, Params


class RunParams:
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
