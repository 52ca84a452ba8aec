"""Finds a network's weights again, by their keys, in the file of its exported graph.

A graph knows them under other names, holds tied ones once, and lacks those that it does not use.
So each weight is looked up by its content, and only what is not found is stored besides.
"""

import hashlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from mlflow.exceptions import MlflowException

from ..serving.graphs import PREFIX
from ..upstream.paddle_graph_files import read_part, tensors_in

INDEX, REST = "weights.json", "weights.bin"
_OF_THE_GRAPH = f"{PREFIX}.pdiparams"
_BFLOAT16 = np.dtype("uint16")  # as Paddle hands it to NumPy
_START, _CHUNK = 256, 2**20

Place = tuple[IO[bytes], int]  # a file, and an offset in it


class _Places:
    """Where tensors lie, by their size and first bytes. Hashing all bytes would take far longer."""

    def __init__(self) -> None:
        self._by_start: defaultdict[tuple[int, bytes], list[Place]] = defaultdict(list)

    def add(self, file: IO[bytes], offset: int, size: int) -> Place:
        self._by_start[size, read_part(file, offset, min(size, _START))].append((file, offset))
        return file, offset

    def find(self, data: memoryview) -> Place | None:
        for file, offset in self._by_start[len(data), bytes(data[:_START])]:
            file.seek(offset)
            chunks = (data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK))
            if all(file.read(len(chunk)) == bytes(chunk) for chunk in chunks):
                return file, offset
        return None


def widened(array: np.ndarray) -> np.ndarray:
    """Half precision as float32, which holds it exactly. Any other array stays as it is."""
    if array.dtype == _BFLOAT16:
        return np.asarray(array.astype("uint32") << 16).view("float32")
    return array.astype("float32") if array.dtype == np.float16 else array


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ravel(array).view("uint8").data


def write(folder: Path, weights: Iterable[tuple[str, np.ndarray]]) -> None:
    places, index = _Places(), {}
    with ExitStack() as files:
        if (folder / _OF_THE_GRAPH).exists():
            graph = files.enter_context(open(folder / _OF_THE_GRAPH, "rb"))
            for offset, size in tensors_in(graph):
                places.add(graph, offset, size)
        rest = files.enter_context(open(folder / REST, "w+b"))
        for key, array in weights:
            dtype, place = array.dtype, places.find(data := _bytes_of(array))
            if place is None and (wide := widened(array)) is not array:
                place = places.find(_bytes_of(wide))
                dtype = wide.dtype if place else dtype
            file, offset = place or places.add(rest, rest.seek(0, os.SEEK_END), rest.write(data))
            where = {"file": Path(file.name).name, "offset": offset}
            index[key] = where | {"dtype": dtype.name, "shape": list(array.shape)}
    if not os.path.getsize(folder / REST):
        (folder / REST).unlink()
    (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")


def _array(folder: Path, entry: dict[str, Any]) -> np.ndarray:
    dtype, shape = np.dtype(entry["dtype"]), entry["shape"]
    if entry["file"] not in (_OF_THE_GRAPH, REST) or dtype.hasobject:
        raise ValueError(f"it names {entry['file']!r} and {dtype}")
    if not (count := math.prod(shape)):
        return np.empty(shape, dtype)
    return np.fromfile(folder / entry["file"], dtype, count, offset=entry["offset"]).reshape(shape)


def read(folder: Path) -> dict[str, np.ndarray]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
        return {key: _array(folder, entry) for key, entry in index.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MlflowException(f"The model's file {INDEX} is damaged: {error}") from None


def _digests(folder: Path) -> dict[int, bytes]:
    """Of the graph's tensors, by their offsets."""
    with open(folder / _OF_THE_GRAPH, "rb") as file:
        return {
            offset: hashlib.sha256(read_part(file, offset, size)).digest()
            for offset, size in tensors_in(file)
        }


class StoredKeys(NamedTuple):
    """What a model's folder knows of its weights, without those of the graph."""

    entries: bytes
    rest: bytes
    digests: dict[int, bytes]


def keys_in(folder: Path) -> StoredKeys | None:
    if not all((folder / name).exists() for name in (INDEX, _OF_THE_GRAPH)):
        return None
    rest = (folder / REST).read_bytes() if (folder / REST).exists() else b""
    return StoredKeys((folder / INDEX).read_bytes(), rest, _digests(folder))


def carry_over(source: Path | StoredKeys | None, folder: Path) -> None:
    """Index a graph that was loaded from `source`, if it still has the same weights."""
    if not (keys := keys_in(source) if isinstance(source, Path) else source):
        return
    digests = _digests(folder)
    if sorted(keys.digests.values()) == sorted(digests.values()):
        offsets, index = {digest: at for at, digest in digests.items()}, json.loads(keys.entries)
        for entry in index.values():
            if entry["file"] == _OF_THE_GRAPH:
                entry["offset"] = offsets[keys.digests[entry["offset"]]]
        if keys.rest:
            (folder / REST).write_bytes(keys.rest)
        (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")
