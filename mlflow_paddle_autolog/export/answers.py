"""The rows that every form of a network is asked, and whether two forms answer them alike."""

from dataclasses import dataclass, replace

import numpy as np

from ..serving import nesting
from ..serving.engines import Arrays, Kernels, agree, have_same_shapes
from ..serving.nesting import InputPath
from .sample import Sample

DRAWS = 16  # of a network that answers otherwise each time
_MOST_ROWS, _MOST_VALUES = 32, 2**18
_VALUES_FOR_AN_ID = 256
_MOST_DEVIATIONS = 3


@dataclass
class Answers:
    sample: Sample
    outputs: Arrays


@dataclass
class Evaluation:
    """A few rows of an evaluation. The paths begin with an argument's place or its keyword."""

    inputs: dict[InputPath, np.ndarray]
    outputs: Arrays  # with a loss, perhaps, since it may have had labels
    kernels: Kernels

    def laid_out_as(self, sample: Sample) -> Sample | None:
        paths = nesting.paths_in(sample.specs())
        arguments = list(dict.fromkeys(path[0] for path in paths))
        arrays = []
        for path, like in zip(paths, sample.arrays, strict=True):
            found = self.inputs.get(path, self.inputs.get((arguments.index(path[0]), *path[1:])))
            if found is None:
                return None
            arrays.append(found.astype(like.dtype))
        return replace(sample, arrays=arrays)

    def includes(self, found: Arrays) -> bool:
        return is_among(found, self.outputs, self.kernels)


def is_among(found: Arrays, given: Arrays, kernels: Kernels) -> bool:
    return all(any(agree([one], [other], kernels) for other in given) for one in found)


def rows_to_ask(values_in_a_row: int, ids_in_a_row: int = 0) -> int:
    """Many where that is cheap, since a wrong network may choose the right class for a few."""
    cost = max(values_in_a_row + ids_in_a_row * _VALUES_FOR_AN_ID, 1)
    return max(2, min(_MOST_ROWS, _MOST_VALUES // cost))


def _varied(array: np.ndarray, first: int, generator: np.random.Generator) -> np.ndarray:
    """From row `first` on. Whole numbers may be ids or a mask, for which 0 and 1 are safe."""
    array, known = array.copy(), array[np.isfinite(array)]
    rows = array[first:]
    if array.dtype.kind == "f" and (known != np.floor(known)).any():
        rows += (generator.normal(size=rows.shape) * (known.std() or 1)).astype(array.dtype)
    elif array.ndim > 1:
        np.copyto(
            rows, generator.random(rows.shape) < 0.5, where=generator.random(rows.shape) < 0.5
        )
    return array


def questions_for(sample: Sample, outputs: Arrays) -> list[Sample]:
    """The sample with further rows, unless it has enough that differ. It may be all zeros."""
    if not (rows := (*sample.arrays[0].shape, 0)[0]):
        return []
    ids = sum(array.size for array in sample.arrays if array.dtype.kind == "i")
    count = rows_to_ask(sum(a.size for a in [*sample.arrays, *outputs]) // rows, ids // rows)
    are_alike = all((array == array[:1]).all() for array in sample.arrays if array.ndim)
    if count <= rows and not are_alike:
        return []
    more, generator = sample.with_rows(count), np.random.default_rng(0)
    arrays = [
        _varied(array, 1 if are_alike else rows, generator)
        if array.shape[:1] == (count,)
        else array
        for array in more.arrays
    ]
    return [replace(more, arrays=arrays)]


def are_alike(found: list[Arrays], live: list[Arrays], kernels: Kernels) -> bool:
    """For several answers of each to one sample. Random ones must scatter around one value."""
    if any(agree(one, other, kernels) for one in found for other in live):
        return True
    if not all(have_same_shapes(each, live[0]) for each in live):
        return True  # it draws even the shapes, and nothing is left to compare
    if not all(have_same_shapes(each, live[0]) for each in found):
        return False
    for place in range(len(live[0])):
        ones, others = (
            np.nan_to_num(np.array([each[place] for each in draws], "float32"))
            for draws in (found, live)
        )
        middle, wanted = np.median(ones, axis=0), np.median(others, axis=0)
        scatter = np.abs(others - wanted).sum() / len(others)
        is_near = np.abs(middle - wanted).sum() <= _MOST_DEVIATIONS * scatter
        if not (is_near or agree([middle], [wanted], kernels)):
            return False
    return True
