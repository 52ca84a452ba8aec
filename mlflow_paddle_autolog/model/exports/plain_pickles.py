"""Reads a suite's weights and scores from their pickles, without running what those name."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

# What a pickle of arrays names. It may be anyone's, and nothing here does more than fill an array.
_MEANINGS: dict[tuple[str, str], Any] = {
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): lambda code, *_: np.dtype(np.dtype(code).str.replace("O", "V"), copy=True),
    ("numpy", "scalar"): lambda dtype, data: np.frombuffer(data, dtype)[0].item(),
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _MEANINGS:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, which is no array")
        return _MEANINGS[key]


def _read(path: Path) -> dict[Any, Any]:
    with open(path, "rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()


def read_numbers(path: Path) -> dict[str, float]:
    return {key: value for key, value in _read(path).items() if isinstance(value, (int, float))}


def read_weights(path: Path) -> dict[str, np.ndarray]:
    found = _read(path)
    arrays = {key: value for key, value in found.items() if isinstance(value, np.ndarray)}
    return {str(key): array for key, array in arrays.items() if array.dtype.kind in "biufc"}
