"""Reads a `.pdparams` file as plain arrays. The folder may be anyone's, so it runs no code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

_ALLOWED = {
    "numpy": {"ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar"},
    "collections": {"OrderedDict"},
    "builtins": {"tuple"},
    "_codecs": {"encode"},
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, which is no array")
        return super().find_class(module, name)


def read_weights(path: Path) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        found = _ArraysOnly(file, encoding="latin1").load()
    arrays = {key: value for key, value in found.items() if isinstance(value, np.ndarray)}
    return {str(key): array for key, array in arrays.items() if not array.dtype.hasobject}
