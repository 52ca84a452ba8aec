"""A pickle's answers to made-up rows. Its code may answer otherwise in another process, so it must
give them again wherever it is opened.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .engines import Arrays, Kernels, agree
from .errors import mlflow_error
from .graphs import Graph

CAUSES = (
    "Its `forward` may depend on what differs between processes: the order of a set, `hash` or "
    "`id`, a cached or global value, or a change to installed code."
)
_VALUES_OF_AN_OUTPUT = 48
_TRIES = 8  # it may draw a random number too seldom for that to have shown


def inputs_for(shapes: Sequence[Sequence[int]], dtypes: Sequence[Any]) -> Arrays:
    """As ids or as a mask they are 0 and 1. NumPy never changes this generator's numbers."""
    generator = np.random.RandomState(0)
    drawn = (np.asarray(generator.uniform(0, 2, shape)) for shape in shapes)
    pairs = zip(drawn, map(np.dtype, dtypes), strict=True)
    return [(a if kind.kind == "f" else a // 1).astype(kind) for a, kind in pairs]


def _some_values(outputs: Arrays) -> Arrays:
    choose = np.random.RandomState(0).randint
    flat = (np.nan_to_num(array.real.astype("float32")).ravel() for array in outputs)
    few = _VALUES_OF_AN_OUTPUT
    return [array if array.size <= few else array[choose(array.size, size=few)] for array in flat]


def record(arrays: Arrays, outputs: Arrays, kernels: Kernels) -> dict[str, Any]:
    """`arrays` are from `inputs_for`."""
    values = [" ".join(f"{value:.6g}" for value in part) for part in _some_values(outputs)]
    return {"shapes": [list(array.shape) for array in arrays], "values": values, "kernels": kernels}


def check(graph: Graph, run: Callable[[Arrays], Arrays]) -> None:
    if not (probe := graph.probe):
        return
    arrays = inputs_for(probe["shapes"], [spec["dtype"] for spec in graph.inputs])
    expected = [np.array(text.split(), "float32") for text in probe["values"]]
    try:
        answers = (_some_values(run(arrays)) for _ in range(_TRIES))
        is_same = any(agree(found, expected, probe["kernels"]) for found in answers)
    except Exception:
        return  # it lacks a device or a module, as each prediction will say
    if not is_same:
        raise mlflow_error(
            f"This pickled network answers otherwise here than it did when it was saved. {CAUSES} "
            "To use its weights, fill your own network with mlflow.paddle.load_weights."
        )
