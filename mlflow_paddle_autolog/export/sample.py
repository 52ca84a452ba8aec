"""A batch of a network's inputs, and which of its dimensions are free."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..serving.graphs import Spec, spec_of
from ..serving.nesting import InputPath

Axis = tuple[int, int]  # which input, which of its dimensions

ROWS = 4
LABELS = {"label", "labels", "target", "targets"}  # which a request does not have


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
    paths: list[InputPath] | None = None  # where, if it takes lists or dictionaries
    left_out: frozenset[InputPath] = frozenset()  # the entries of those that were no tensors
    is_from_training: bool = False  # and so may have labels, unlike the user's example

    def specs(self) -> list[Spec]:
        specs = []
        for at, (name, array) in enumerate(zip(self.names, self.arrays, strict=True)):
            sizes = [-1 if d == 0 or (at, d) in self.free else n for d, n in enumerate(array.shape)]
            path = {"path": list(self.paths[at])} if self.paths and self.paths[at][1:] else {}
            specs.append(spec_of(name, sizes, array.dtype) | path)
        return specs

    def only(self, kept: list[int]) -> "Sample":
        """With these of its inputs."""

        def moved(axes: set[Axis]) -> set[Axis]:
            return {(kept.index(at), axis) for at, axis in axes if at in kept}

        names, arrays = [self.names[at] for at in kept], [self.arrays[at] for at in kept]
        paths = self.paths and [self.paths[at] for at in kept]
        free = moved(self.free), moved(self.preferably_free)
        return Sample(names, arrays, *free, self.by_keyword, paths)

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
        named = dict(zip(self.names, self.arrays, strict=True))
        return named if self.arrays[1:] else self.arrays[0]
