"""A batch of a network's inputs, and which of its dimensions are free."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

Axis = tuple[int, int]  # which input, which of its dimensions
Spec = dict[str, Any]  # name, shape (-1 where free), dtype

ROWS = 4


def _pointing_inside(array: np.ndarray, size: int, new_size: int) -> np.ndarray:
    """Integers may be lengths or positions along an axis that is cut, and kernels trust them."""
    if new_size >= size or array.dtype.kind not in "iu" or array.max(initial=0) > size:
        return array
    return np.where(array < new_size, array, new_size - 1).astype(array.dtype)


@dataclass
class Sample:
    names: list[str]
    arrays: list[np.ndarray]
    free: set[Axis] = field(default_factory=set)  # besides the batch, which always is
    preferably_free: set[Axis] = field(default_factory=set)  # if the network allows it
    by_keyword: bool = False  # how `forward` takes them

    @property
    def keywords(self) -> list[str] | None:
        return self.names if self.by_keyword else None

    def specs(self) -> list[Spec]:
        return [
            {
                "name": name,
                "shape": [
                    -1 if d == 0 or (i, d) in self.free else n for d, n in enumerate(a.shape)
                ],
                "dtype": a.dtype.name,
            }
            for i, (name, a) in enumerate(zip(self.names, self.arrays, strict=True))
        ]

    def with_rows(self, count: int) -> "Sample":
        """Inputs that are not laid out by row, such as a graph's edges, stay whole."""
        rows = self.arrays[0].shape[:1]
        if not rows:
            return self
        chosen = np.arange(count) % rows[0]
        arrays = [
            array[chosen] if array.shape[:1] == rows else _pointing_inside(array, rows[0], count)
            for array in self.arrays
        ]
        return replace(self, arrays=arrays)

    def few_rows(self) -> "Sample":
        """Itself, if it has no more than `ROWS`."""
        return self.with_rows(ROWS) if self.arrays[0].shape[:1] > (ROWS,) else self

    def resized(self, factor: float, plus: int = 0) -> "Sample":
        arrays = list(self.arrays)
        for index, axis in self.free:
            size = arrays[index].shape[axis]
            new_size = max(1, int(size * factor) + plus)
            arrays = [
                array.take(np.arange(new_size) % size, axis)
                if other == index
                else _pointing_inside(array, size, new_size)
                for other, array in enumerate(arrays)
            ]
        return replace(self, arrays=arrays)

    def other_sizes(self) -> list["Sample"]:
        """One row, smaller and then larger along the free dimensions. Empty if there are none."""
        return [self.with_rows(1).resized(factor) for factor in (0.5, 2) if self.free]

    def as_model_input(self) -> Any:
        return (
            self.arrays[0]
            if len(self.arrays) == 1
            else dict(zip(self.names, self.arrays, strict=True))
        )
