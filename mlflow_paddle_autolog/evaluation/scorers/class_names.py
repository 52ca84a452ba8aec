"""Matches the classes of the data, and those of a baseline, to a model's by their names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...serving.config import nearest
from ..data.examples import BadExample, Data

_NUMBER = re.compile(r"[-+]?\d{1,18}(\.0*)?")
_SAY_WHICH = ". Give the names in a table, or list them in a label.txt beside the file"


def _text(name: Any) -> str:
    """macOS stores the accents of a folder's name apart."""
    return unicodedata.normalize("NFC", str(name)).strip()


class ClassNames:
    def __init__(
        self, own: Sequence[Any] | None, leaders: Sequence[Any] | None, data: Data
    ) -> None:
        """If both have names, `names` are the leader's, and then those that only this one has."""
        ours, first = ([_text(name) for name in each or ()] for each in (own, leaders))
        self.names, self._data, self._places = ours, data, None
        if ours and first and ours != first:
            self.names = first + [name for name in ours if name not in first]
            self._places = np.array([self.names.index(name) for name in ours])
        self._by_name, self._by_likeness = defaultdict(list), defaultdict(list)
        for at, name in enumerate(self.names):
            self._by_name[name].append(at)
            self._by_likeness[name.casefold()].append(at)
        self._has_numbers = any(map(_NUMBER.fullmatch, self.names))

    def placed(self, indexes: Any) -> np.ndarray:
        """From the model's own positions to those in `names`. A negative one stays."""
        indexes = np.asarray(indexes, "int64")
        return indexes if self._places is None else np.where(indexes < 0, -1, self._places[indexes])

    def spread(self, scores: np.ndarray) -> np.ndarray:
        """Likewise for the columns of probabilities."""
        if self._places is None:
            return np.pad(scores, [(0, 0), (0, max(len(self.names) - scores.shape[1], 0))])
        wider = np.zeros((len(scores), len(self.names)), scores.dtype)
        np.add.at(wider.T, self._places[: scores.shape[1]], scores.T)
        return wider

    def _named(self, name: str) -> list[int]:
        return self._by_name.get(name) or self._by_likeness.get(name.casefold(), [])

    def has(self, name: str) -> bool:
        return bool(self._named(_text(name)))

    def position(self, number: int) -> int:
        """The class that the data means by this one."""
        theirs = self._data.classes
        if number < 0 or number >= (len(theirs or self.names) or 2**31):
            owner = f"; the {'data' if theirs else 'model'} has {len(theirs or self.names):,}"
            limit = f"{owner}, counted from 0" if theirs or self.names else ""
            raise BadExample(f"there is no class {number}{limit}")
        if theirs and self.names and self.names[number : number + 1] != [_text(theirs[number])]:
            return self._of_name(_text(theirs[number]))
        if not theirs and self._places is not None and set(self._places[number:][:1]) - {number}:
            raise BadExample(f"the two models number their classes differently{_SAY_WHICH}")
        return number

    def _of_name(self, name: str) -> int:
        if len(found := self._named(name)) == 1:
            return found[0]
        if found:
            raise BadExample(f"the model has several classes that are named {name!r}")
        if re.fullmatch(r"[-+]?\d*\.\d+", name):
            raise BadExample(f"{name} is no class. For a regressor, set `task` in model_config")
        if not self.names:
            raise BadExample(
                f"its class is {name[:80]!r}, and the model's classes have no names. Log it with "
                "`classes`, or give each class as its number"
            )
        hint = f". The nearest is {nearest(name, self.names)!r}" if name else ""
        raise BadExample(f"the model has no class {name[:80]!r}{hint}")

    def index(self, label: Any) -> int:
        if isinstance(label, bool) and not self.has(str(label)):
            label = int(label)
        if not _NUMBER.fullmatch(text := _text(label)):
            return self._of_name(text)
        number, rule = int(text.partition(".")[0]), self._data.numbers
        is_name = rule == "positions" and self._data.path and not self._data.classes
        if is_name and set(self._named(text)) - {number}:
            raise BadExample(f"{text} is one class's name, and another's position{_SAY_WHICH}")
        if not self.names or rule == "positions" or (rule == "either" and not self._has_numbers):
            return self.position(number)
        return self._of_name(text if self.has(text) else str(number))
