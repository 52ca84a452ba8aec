"""What every reader is asked for, and what it gives."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from ...serving.errors import refuse

_MOST_BYTES_AT_ONCE, _CHUNK = 2**26, 2**20


class Example(NamedTuple):
    source: str  # the file that it is, or that lists it
    line: str | None  # such as "line 3", within the source
    input: Any  # a file's `Path`, a text, an array, or a table's row by its columns
    label: Any = None

    @property
    def place(self) -> str:
        return ", ".join(filter(None, (self.source, self.line)))


class BadExample(ValueError):
    """Its text continues a sentence that begins with an example's place."""


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except BadExample as error:
        raise refuse(f"{place}: {error}.") from None


@dataclass(frozen=True)
class Wanted:
    """What a model takes, and what its right answer looks like."""

    kind: Literal["pictures", "documents", "text", "tensors"]
    inputs: Sequence[str] = ()  # the names of the network's
    columns: Sequence[str] = ()  # of a table, as far as the model knows them
    label_names: Sequence[Sequence[str]] = ()  # columns that may be the label; none if none is read
    label_is_file: bool = False
    targets: Sequence[str] = ()  # those that the user has named
    folder: Path | None = None  # from which the user says that a list's paths lead
    found: dict[str, str] = field(default_factory=dict)  # those two, once a reader has chosen

    @property
    def takes_files(self) -> bool:
        return self.kind in ("pictures", "documents")


@dataclass(frozen=True)
class Data:
    name: str
    read: Callable[[], Iterator[Example]]
    path: Path | None = None
    length: int | None = None  # of a `Dataset`, which costs too much to be read twice
    # What a label is that is a number: a class's position, its name, or whichever makes sense.
    numbers: Literal["positions", "names", "either"] = "either"
    classes: Sequence[Any] | None = None  # its own, by their positions
    found: Mapping[str, str] = field(default_factory=dict)  # as in `Wanted`

    def count(self) -> int:
        return sum(1 for _ in self.read()) if self.length is None else self.length


def _size(value: Any) -> int:
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    if isinstance(value, Image.Image):
        return 4 * value.width * value.height
    return len(value) if isinstance(value, (str, bytes)) else getattr(value, "nbytes", 0)


def in_chunks(examples: Iterable[Example], rows: int) -> Iterator[list[Example]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += _size(example.input) + _size(example.label)
        if len(chunk) >= rows or size >= _MOST_BYTES_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class Digest:
    """Of what the examples hold, wherever their files lie."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, value: Any) -> None:
        if isinstance(value, Path):
            with open(value, "rb") as file:
                while part := file.read(_CHUNK):
                    self._hash.update(part)
        elif isinstance(value, (Mapping, list, tuple)):
            for each in value.values() if isinstance(value, Mapping) else value:
                self.add(each)
        elif isinstance(value, np.ndarray) and value.dtype == object:
            self.add(value.tolist())
        elif isinstance(value, (np.ndarray, Image.Image)):
            self._hash.update(value.tobytes())
        else:
            text = value if isinstance(value, bytes) else str(value).encode(errors="replace")
            self._hash.update(text + b"\0")

    def __str__(self) -> str:
        return self._hash.hexdigest()[:16]
