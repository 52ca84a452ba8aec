"""The rows that every form of a network is asked, and whether two forms answer them alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..serving import nesting
from ..serving.engines import VALUES_FOR_AN_ID, Arrays, Kernels, agree, have_same_shapes
from ..serving.nesting import InputPath
from ..upstream import paddle_modes
from .sample import Sample

DRAWS = 16  # of a network that answers otherwise each time
_MOST_ROWS, _MOST_VALUES = 32, 2**18
_DEALS, _MARGIN, _MOST_VALUES_DEALT = 500, 1.25, 4096


@dataclass
class Answers:
    sample: Sample
    outputs: Arrays


@dataclass
class EvaluationSample:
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
    cost = max(values_in_a_row + ids_in_a_row * VALUES_FOR_AN_ID, 1)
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


def draws_of(run: Callable[[], Arrays], count: int, *, seeds: bool = True) -> list[Arrays]:
    """The first two of several have one seed, and show whether that settles the answer."""
    found = []
    for number in range(count):
        if seeds:
            paddle_modes.seed(max(number, 1))
        found.append(run())
    return found


def _scatter_alike(ones: np.ndarray, others: np.ndarray, kernels: Kernels) -> bool:
    """Whether their means are hardly further apart than those of the draws mixed and dealt anew."""
    if agree([ones.mean(axis=0)], [others.mean(axis=0)], kernels):
        return True
    both = np.concatenate([ones, others]).reshape(len(ones) + len(others), -1)
    both = both[:, :: 1 + both.shape[1] // _MOST_VALUES_DEALT].astype(float)
    sides = np.repeat([1 / len(ones), -1 / len(others)], [len(ones), len(others)])
    deals = np.random.default_rng(0).permuted(np.tile(sides, (_DEALS, 1)), axis=1)
    return bool(np.abs(sides @ both).sum() <= _MARGIN * np.abs(deals @ both).sum(axis=1).max())


def are_alike(found: list[Arrays], live: list[Arrays], kernels: Kernels) -> bool:
    """For the `draws_of` two forms of a network."""
    if any(agree(one, other, kernels) for one in found for other in live):
        return True
    if kernels == "twin" and agree(live[0], live[1], kernels):
        return False  # with the same seed and the same generators, it would have been the same
    if not all(have_same_shapes(each, live[0]) for each in live):
        return True  # it draws even the shapes, and nothing is left to compare
    if is_steady(live, "twin") or not all(have_same_shapes(each, live[0]) for each in found):
        return False

    def values(draws: list[Arrays], place: int) -> np.ndarray:
        return np.nan_to_num(np.array([each[place] for each in draws[1:]], "float32"))

    places = range(len(live[0]))
    return all(_scatter_alike(values(found, at), values(live, at), kernels) for at in places)


def is_steady(draws: list[Arrays], kernels: Kernels) -> bool:
    return all(agree(each, draws[0], kernels) for each in draws[1:])
