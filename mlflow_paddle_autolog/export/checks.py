"""Proves that a graph computes what its network does."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..serving.engines import Arrays, Kernels, agree, have_same_shapes, within_noise
from ..upstream import paddle_operators
from .answers import questions_for
from .messages import Disagrees, NotExportable
from .sample import Sample
from .tried import TriedNetwork

# For each row of a batch in turn: a factor, and the size of added noise in the sample's spreads.
_REACHES = ((1.0, 1000.0), (1.0, -1000.0), (1.0, 10.0), (0.001, 0.0))


def _are_measurements(array: np.ndarray, sample: Sample) -> bool:
    """Whole numbers beside a larger input are a mask, or sizes that the network would allocate."""
    is_largest = array.size == max(other.size for other in sample.arrays)
    return array.dtype.kind == "f" and (is_largest or bool((array != np.floor(array)).any()))


def _far_from(sample: Sample) -> Sample:
    """Values far outside the sample's, where a dropped bound or branch shows."""
    generator, arrays = np.random.default_rng(0), []
    for array in sample.arrays:
        if array.ndim and _are_measurements(array, sample):
            by_row = np.resize(_REACHES, (len(array), 2)).T.reshape(2, -1, *[1] * (array.ndim - 1))
            spread = float(np.abs(array[np.isfinite(array)]).max(initial=1))
            # The same in each row, so that opposite rows cross a bound on either side.
            noise = generator.normal(size=array.shape[1:]) * spread
            array = (array * by_row[0] + noise * by_row[1]).astype(array.dtype)
        arrays.append(array)
    return replace(sample, arrays=arrays)


def _nudged(sample: Sample) -> Sample:
    arrays = [
        a * a.dtype.type(1 + 2e-6) if _are_measurements(a, sample) else a for a in sample.arrays
    ]
    return replace(sample, arrays=arrays)


def _padded(sample: Sample) -> Sample:
    """Its sequences of integers end in zeros, and what may be their lengths are halved."""
    arrays = [array.copy() for array in sample.arrays]
    for array in (array for array in arrays if array.dtype.kind in "iub"):
        if array.ndim == 2:
            array[:, (array.shape[1] + 1) // 2 :] = 0
        elif array.ndim == 1:
            array[:] = (array + 1) // 2
    return replace(sample, arrays=arrays)


def _agree_far_out(found: Arrays, expected: Arrays, kernels: Kernels) -> bool:
    """The rows differ in scale, and a large one must not hide an error in a small one."""
    if not have_same_shapes(found, expected):
        return False
    pairs = list(zip(found, expected, strict=True))
    if kernels != "same":  # scores saturate and tie, and each kernel ranks ties in its own way
        pairs = [pair for pair in pairs if pair[1].dtype.kind == "f"] or pairs
    rows = {array.shape[:1] for array in expected}
    if len(rows) == 1 and rows != {()}:
        pairs = [
            (one[n : n + 1], other[n : n + 1]) for one, other in pairs for n in range(len(one))
        ]
    return all(agree([one], [other], kernels) for one, other in pairs)


def _probes(tried: TriedNetwork, kernels: Kernels) -> Iterator[tuple[Sample, Arrays, Sample]]:
    """Each is a batch, the network's outputs for it, and a batch that must give the same.

    An export can freeze any free dimension, so other sizes of each are among them.
    """
    sample = tried.sample
    yield sample, tried.outputs, sample
    other_rows = sample.with_rows(1 if sample.arrays[0].shape[:1] != (1,) else 3)
    choices = [questions_for(sample, tried.outputs), [other_rows], sample.other_sizes()]
    if kernels != "same":  # those may round sizes or heed padding in another way
        choices += [[sample.with_rows(1).resized(1, plus=1)] if sample.free else []]
        choices += [[_padded(sample)] if any(a.dtype.kind != "f" for a in sample.arrays) else []]
    for alternatives in choices:
        if taken := tried.first_taken(alternatives):
            yield *taken, taken[0]
    if any(_are_measurements(array, sample) for array in sample.arrays):
        far = map(_far_from, [sample.with_rows(len(_REACHES)), sample])
        if taken := tried.first_taken(far):
            yield *taken, _nudged(taken[0])  # out there, rounding alone can change a result


def compare(run: Callable[[Arrays], Arrays], tried: TriedNetwork, kernels: Kernels) -> None:
    """Raise `Disagrees` unless `run`, which runs a graph, gives what the network does."""
    for probe, expected, alike in _probes(tried, kernels):
        found, is_far = run(probe.arrays), alike is not probe
        matches = _agree_far_out if is_far else agree
        if matches(found, expected, kernels):
            continue
        if kernels != "same" and not is_far:
            is_unsteady = within_noise(found, expected, partial(tried.run, probe))
        else:  # only the shapes are left to compare, if the network differs from itself
            again = tried.try_on(alike)
            is_unsteady = again is None or not matches(again, expected, kernels)
        if not (is_unsteady and have_same_shapes(found, expected)):
            shapes = [array.shape for array in probe.arrays]
            kind = "large input" if is_far else "input"
            raise Disagrees(
                f"its graph gives other results than it does, on {kind} {shapes}", probe
            )


def _best_first(outputs: Arrays) -> Arrays:
    """A detector's rows of a class, a score and a box, and its other outputs for each, as masks."""
    rows, _, *others = outputs
    rows = rows if rows.shape[1:] == (6,) else np.empty((0, 6))  # as some say that there are none
    order = [place for place in np.argsort(-rows[:, 1]) if rows[place, 0] >= 0]
    return [*rows[order].T, *(other[order] for other in others if len(other) == len(rows))]


def are_same_boxes(found: Arrays, expected: Arrays) -> bool:
    """Whether a detector's outputs match. Among equal scores, a graph may choose any box."""
    has_same_count = agree(found[1:2], expected[1:2])
    found, expected = _best_first(found), _best_first(expected)
    if not (has_same_count and agree([found[1]], [scores := expected[1]])):
        return False
    # The last one may tie with a box that was cut.
    is_clear = -np.diff(scores, prepend=np.inf, append=scores[-1:]) > 1e-3 * scores.max(initial=0)
    alone = is_clear[:-1] & is_clear[1:]
    return not alone.any() or agree(
        [part[alone] for part in found], [part[alone] for part in expected], "other"
    )


def is_by_row(tried: TriedNetwork) -> bool:
    """Whether a row gets the same result alone as in a batch, so that requests may be cut."""
    batch, together = tried.sample, tried.outputs
    rows = {array.shape[:1] for array in [*batch.arrays, *together]}
    if len(rows) != 1 or rows & {(), (0,)}:
        return False
    if all(np.array_equal(array[0], array[-1]) for array in batch.arrays):
        batch = _far_from(batch.with_rows(3))
        together = tried.try_on(batch) or []
    alone = tried.try_on(replace(batch, arrays=[array[-1:] for array in batch.arrays]))
    is_laid_out = all(len(array) == len(batch.arrays[0]) for array in together)
    return alone is not None and is_laid_out and agree(alone, [array[-1:] for array in together])


def rule_out_side_effects(tried: TriedNetwork, operations: Collection[str]) -> None:
    """Paddle traces these in-place operations as if they left their input as it was.

    That is right only if nothing reads the input again. To find out, the network is run with each
    such input spoiled, and must give what it gave.
    """
    with paddle_operators.in_place_spoiled() as met:
        found = tried.try_on(tried.sample)
    if found is not None and met.issuperset(operations):
        if agree(found, tried.outputs):
            return
        is_random = not agree(tried.try_on(tried.sample) or [], tried.outputs)
        if is_random and all(np.isfinite(array).all() for array in found):
            return
    names = ", ".join(f"`{name}`" for name in sorted(operations))
    raise NotExportable(
        f"a graph would lose the in-place effect of {names}; assign the result of the operation "
        "without the underscore instead"
    )
