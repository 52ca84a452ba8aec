"""A digest of a data set, made without running any of its code.

Indexing a data set can draw random numbers, open files and fill caches, and iterating one uses
it up. So this reads what the data set holds: its arrays, lists and settings, the globals that
its methods name, and the files that its paths lead to.
"""

import argparse
import dis
import hashlib
import io
import logging
import os
import random
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import paddle
import pandas as pd

from ..split_tensors import is_split

MOST_BYTES = 64 * 2**20
MOST_OBJECTS = 200_000
MOST_FILES = 256
MOST_ARROW_ROWS = 10_000
_BYTES_PER_FILE = 2**16
_DEEPEST = 8
_READERS = ("__getitem__", "__iter__", "__len__")
_LIBRARY_CODE = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python")
_PLAIN = (bool, int, float, complex, range, np.generic, np.dtype)
_RANDOM = (random.Random, np.random.Generator, np.random.RandomState)
_IRRELEVANT = (ModuleType, type, logging.Logger, *_RANDOM)
# A script's arguments say where the data is, among much that has nothing to do with it.
_ABOUT_DATA = re.compile(r"data|path|dir|root|file|split|fold", re.IGNORECASE)


def _spread(length: int, most: int) -> Sequence[int]:
    if length <= most:
        return range(length)
    return np.linspace(0, length - 1, max(most, 2)).astype(int).tolist()


def _globals_and_numbers(code: CodeType) -> Iterator[str | float]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_and_numbers(constant)
        elif isinstance(constant, (int, float)):
            yield constant


def _slots_of(value: Any) -> dict[str, Any]:
    kinds = [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    members = (member for kind in kinds for member in vars(kind).values())
    names = [member.__name__ for member in members if isinstance(member, MemberDescriptorType)]
    return {name: getattr(value, name, None) for name in names}


class Fingerprint:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._seen: dict[int, Any] = {}
        self._bytes, self._objects, self._files = MOST_BYTES, MOST_OBJECTS, MOST_FILES
        self._arrow_rows = MOST_ARROW_ROWS
        self._met_a_stream = False  # whose content is unknown

    @classmethod
    def of(cls, value: object) -> tuple[str, bool]:
        """Its digest, and whether it holds a stream."""
        (fingerprint := cls()).add(value)
        return fingerprint._hash.hexdigest()[:8], fingerprint._met_a_stream

    def _note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())

    def add(self, value: Any, depth: int = 0) -> None:
        self._objects -= 1
        # Proxies raise even when asked for their class, and one must not cost the rest.
        with suppress(AttributeError):
            self._add_by_type(value, depth)

    def _add_by_type(self, value: Any, depth: int) -> None:
        if value is None or isinstance(value, _PLAIN):
            self._note(value)
        elif isinstance(value, (str, os.PathLike)):
            self._note(str(value)[:1000], len(str(value)))
            self._add_path(str(value))
        elif isinstance(value, (bytes, bytearray)):
            self._add_rows(np.frombuffer(value, np.uint8), depth)
        elif isinstance(value, (np.ndarray, paddle.Tensor, pd.DataFrame, pd.Series)):
            self._add_rows(value, depth)
        elif depth < _DEEPEST and self._objects > 0 and not isinstance(value, _IRRELEVANT):
            self._add_parts(value, depth + 1)

    def _add_rows(self, table: Any, depth: int) -> None:
        shape = list(table.shape)
        self._note(shape)
        if is_split(table):
            return
        size = 8 * int(np.prod(shape))
        # Half of what is left, so that later arrays, the labels say, are never left out.
        allowed = max(self._bytes // 2, 2**10)
        if size > allowed:
            rows = list(_spread(shape[0], min(shape[0] * allowed // size, 10_000)))
            if isinstance(table, (pd.DataFrame, pd.Series)):
                table = table.iloc[rows]
            else:
                step = max(1, int((size / shape[0] / allowed) ** (1 / len(shape))))
                thinned = [slice(None, None, step)] * (len(shape) - 1)
                table = table[(slice(None), *thinned)][rows]
        self._bytes -= min(size, allowed)
        if isinstance(table, pd.DataFrame):
            for name, column in table.items():
                self._note(name)
                self._add_array(column.to_numpy(), depth)
        else:
            self._add_array(np.asarray(table), depth)

    def _add_array(self, array: np.ndarray, depth: int) -> None:
        self._note(array.dtype.str)
        if array.dtype.hasobject:
            self._add_items(array.ravel(), depth + 1)
        else:
            self._hash.update(array.tobytes())

    def _add_items(self, items: Any, depth: int) -> None:
        self._note(len(items))
        for index in _spread(len(items), max(self._objects // 16, 16)):
            self.add(items[index], depth)

    def _add_parts(self, value: Any, depth: int) -> None:
        if isinstance(value, (list, tuple)):
            self._add_items(value, depth)
        elif isinstance(value, deque):
            self._note(len(value))
            self._add_items(list(islice(value, MOST_OBJECTS)), depth)
        elif isinstance(value, (set, frozenset)):
            self._note(len(value), sorted(map(repr, value)) if len(value) < 1000 else None)
        elif isinstance(value, dict):
            self._note(len(value))
            self._add_items(list(islice(value.items(), MOST_OBJECTS)), depth - 1)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_object(value, depth)

    def _add_object(self, value: Any, depth: int) -> None:
        library = type(value).__module__.partition(".")[0]
        if isinstance(value, MethodType):
            value = value.__func__
        if isinstance(value, FunctionType):
            self._add_code(value, depth)
        elif isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", 0), str):
            self.add(name)
        elif isinstance(value, argparse.Namespace):
            self._add_attributes(
                {k: v for k, v in vars(value).items() if _ABOUT_DATA.search(k)}, depth
            )
        elif isinstance(value, Iterator):
            self._met_a_stream = True
        elif library == "pyarrow" and hasattr(value, "take"):
            self._add_arrow(value)
        elif library == "PIL" and hasattr(value, "tobytes"):
            self._add_image(value, depth)
        elif slots := _slots_of(value):
            self._add_attributes(slots | getattr(value, "__dict__", {}), depth)
        elif not hasattr(value, "__dict__"):
            self._met_a_stream |= hasattr(value, "__getitem__") or hasattr(value, "__iter__")
        elif not isinstance(value, paddle.nn.Layer):
            self._add_attributes(vars(value), depth)
            for kind in type(value).__mro__ if hasattr(value, "__getitem__") else ():
                if not kind.__module__.startswith(("paddle", "builtins", "typing", "abc")):
                    members = {k: v for k, v in vars(kind).items() if k in _READERS or k[:1] != "_"}
                    self._add_attributes(members, depth)

    def _add_arrow(self, table: Any) -> None:
        self._note(len(table))
        # Half of what is left: a data set may hold its rows in thousands of batches.
        row_size = table.nbytes // max(len(table), 1) + 1 if self._arrow_rows > 1 else 1
        most = min(self._bytes // row_size, self._arrow_rows) // 2
        # By slices: `take` would first join the chunks of a table that may be mapped from disk.
        for row in _spread(len(table), most) if most > 0 else ():
            self._note(table.slice(row, 1).to_pylist())
        self._arrow_rows -= min(len(table), most)
        self._bytes -= min(len(table), most) * row_size

    def _add_image(self, image: Any, depth: int) -> None:
        self._note(image.size)
        # One that was opened may not have been read yet, and is left so.
        if getattr(image, "filename", None):
            self.add(image.filename, depth)
        elif self._bytes > 2**20 and image.format is None:
            self.add(image.tobytes(), depth)

    def _add_attributes(self, attributes: Mapping[str, Any], depth: int) -> None:
        # A cache fills during training, so it counts only where nothing else holds the data.
        caches = {name for name in attributes if "cache" in name.lower()}
        left = self._bytes, self._files, self._objects - len(attributes)
        for name in sorted(attributes, key=lambda name: (name in caches, name)):
            if name not in caches or (self._bytes, self._files, self._objects) >= left:
                self.add(attributes[name], depth)

    def _add_code(self, function: FunctionType, depth: int) -> None:
        code = function.__code__
        if _LIBRARY_CODE.search(code.co_filename):
            self._note(function.__qualname__)
            return
        used = set(_globals_and_numbers(code))
        self._note(sorted(repr(each) for each in used if not isinstance(each, str)))
        self._add_attributes(
            {k: v for k, v in list(function.__globals__.items()) if k in used}, depth
        )
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is empty
                self.add(cell.cell_contents, depth)

    def _add_path(self, path: str) -> None:
        if self._files <= 0 or not (os.sep in path or "." in path) or len(path) > 1000:
            return
        self._files -= 1
        with suppress(OSError, ValueError):
            if os.path.isfile(path):
                self._note(size := os.path.getsize(path))
                with open(path, "rb") as file:
                    for start in sorted({0, size // 2, max(size - _BYTES_PER_FILE, 0)}):
                        file.seek(start)
                        self._hash.update(file.read(_BYTES_PER_FILE))
