"""Weights that are read one at a time, so that no step needs a whole network in memory."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..graphs import dtype_name

BFLOAT16 = "bfloat16"  # NumPy has none, and Paddle hands it over as uint16
_PART_SIZE = 2**24


class Weight(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], np.ndarray]
    tensor: Any = None  # if `read` only copies one

    @classmethod
    def of(cls, value: Any) -> "Weight":
        """Of a tensor or an array."""
        known = tuple(value.shape), dtype_name(value.dtype).replace("uint16", BFLOAT16)
        if isinstance(value, np.ndarray):
            return cls(*known, value.view)
        return cls(*known, value.numpy, value)

    def parts(self) -> Iterator[np.ndarray]:
        """Its rows, some at a time, since an embedding alone can have gigabytes."""
        if self.tensor is None or self.size <= _PART_SIZE:
            yield self.read()
        else:
            rows, step = self.tensor.detach(), max(self.shape[0] * _PART_SIZE // self.size, 1)
            # Of a view, `numpy` would copy all that lies behind it.
            yield from (
                rows[at : at + step].clone().numpy() for at in range(0, self.shape[0], step)
            )

    @property
    def size(self) -> int:
        """In bytes."""
        return int(np.prod(self.shape)) * numpy_type(self.dtype).itemsize


Weights = dict[str, Weight]


class LazyArrays(Mapping[str, np.ndarray]):
    """For code that takes arrays. Each is read when it is asked for."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def __getitem__(self, key: str) -> np.ndarray:
        return self.weights[key].read()

    def __contains__(self, key: object) -> bool:
        return key in self.weights

    def __iter__(self) -> Iterator[str]:
        return iter(self.weights)

    def __len__(self) -> int:
        return len(self.weights)


def weights_of(values: Mapping[str, Any]) -> Weights:
    """Tensors that are tied become one `Weight`."""
    if isinstance(values, LazyArrays):
        return dict(values.weights)
    by_id = {id(value): Weight.of(value) for value in values.values()}
    return {key: by_id[id(value)] for key, value in values.items()}


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(dtype.replace(BFLOAT16, "uint16"))


def cast(array: np.ndarray, dtype: str) -> np.ndarray:
    """A float goes to the nearest of the other type. Any other array stays as it is."""
    if array.dtype == numpy_type(dtype) or array.dtype.name[:4] not in ("floa", "uint"):
        return array
    if array.dtype == np.uint16:
        array = np.asarray(array.astype("uint32") << 16).view("float32")
    if dtype != BFLOAT16:
        return array.astype(dtype, copy=False)
    bits = array.astype("float32", copy=False).view("uint32")
    return np.asarray((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype("uint16")


def digest(weights: Weights, dtype: str) -> str:
    """Of their values in the precision `dtype`, whatever files and types they came in."""
    found = hashlib.sha256()
    for key, weight in sorted(weights.items(), key=lambda item: item[0]):
        found.update(f"{key}{list(weight.shape)}".encode())
        for part in weight.parts():
            found.update(np.ravel(cast(part, dtype)).view("uint8").data)
    return f"sha256:{found.hexdigest()}"
