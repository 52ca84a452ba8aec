"""Finds a network's weights again, by their keys, in the file of its exported graph.

A graph knows them under other names, holds tied ones once, and lacks those that it does not use.
So each weight is looked up by its content, and only what is not found is stored besides.
"""

import hashlib
import json
import math
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from mlflow.exceptions import MlflowException

from .runtime.manifest import PREFIX

INDEX, REST = "weights.json", "weights.bin"
_OF_THE_GRAPH = f"{PREFIX}.pdiparams"
_BFLOAT16 = np.dtype("uint16")  # as Paddle hands it to NumPy
# Before each tensor: two versions, a count of sequence levels, and the size of its description.
_HEADER = struct.Struct("<IQIi")
_BYTES_BY_TYPE = {0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1, 22: 2, 23: 8, 24: 16}
_CHUNK = 2**22


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def _tensors_in(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each one's digest and offset, up to anything that is not understood."""
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        _, levels, _, length = _HEADER.unpack(header)
        # A protocol buffer, in which each number follows its tag: the type, and then the shape.
        numbers = list(_varints(file.read(length)))[1::2] if not levels and length > 0 else []
        if not numbers or numbers[0] not in _BYTES_BY_TYPE:
            break
        offset, left = file.tell(), math.prod(numbers[1:]) * _BYTES_BY_TYPE[numbers[0]]
        digest = hashlib.sha256()
        while left and (chunk := file.read(min(left, _CHUNK))):
            digest.update(chunk)
            left -= len(chunk)
        yield digest.digest(), offset


def widened(array: np.ndarray) -> np.ndarray:
    """Half precision as float32, which holds it exactly. Any other array stays as it is."""
    if array.dtype == _BFLOAT16:
        return np.asarray(array.astype("uint32") << 16).view("float32")
    return array.astype("float32") if array.dtype == np.float16 else array


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ravel(array).view("uint8").data


def write(folder: Path, weights: Iterable[tuple[str, np.ndarray]]) -> None:
    places: dict[bytes, tuple[str, int]] = {}
    if (path := folder / _OF_THE_GRAPH).exists():
        with open(path, "rb") as file:
            places = {key: (path.name, at) for key, at in _tensors_in(file)}
    index = {}
    with open(folder / REST, "wb") as rest:
        for key, array in weights:
            stored, digest = array, hashlib.sha256(_bytes_of(array)).digest()
            if digest not in places and (wide := widened(array)) is not array:
                of_wide = hashlib.sha256(_bytes_of(wide)).digest()
                stored, digest = (wide, of_wide) if of_wide in places else (stored, digest)
            if digest not in places:
                places[digest] = REST, rest.tell()
                rest.write(_bytes_of(array))
            name, offset = places[digest]
            dtype, shape = stored.dtype.name, list(array.shape)
            index[key] = {"file": name, "offset": offset, "dtype": dtype, "shape": shape}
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


def _digests(folder: Path) -> list[bytes]:
    with open(folder / _OF_THE_GRAPH, "rb") as file:
        return sorted(digest for digest, _ in _tensors_in(file))


def carry_over(source: Path, folder: Path) -> None:
    """Index a graph that was loaded from `source`, if that is still there with the same weights."""
    has_files = all((source / name).exists() for name in (INDEX, _OF_THE_GRAPH))
    if has_files and _digests(source) == _digests(folder):
        write(folder, read(source).items())
