"""Opens a network that could not be exported: a pickle whose weights lie beside it."""

import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from .engines import Arrays, Kernels, agree
from .errors import mlflow_error
from .graphs import Graph, dynamic_mode

CAUSES = (
    "Its `forward` may depend on what differs between processes: the order of a set, `hash` or "
    "`id`, a cached or global value, or a change to installed code."
)
_VALUES_OF_AN_OUTPUT = 48
_TRIES = 8  # it may draw a random number too seldom for that to have shown


def make_tensor(array: np.ndarray, name: str, is_parameter: bool, stop_gradient: bool) -> Any:
    import paddle

    tensor = paddle.to_tensor(array)
    if is_parameter:
        base = getattr(paddle, "base", None) or paddle.fluid
        parameter = base.framework.EagerParamBase(tensor.shape, tensor.dtype, name=name)
        parameter.get_tensor()._share_data_with(tensor.get_tensor())
        tensor = parameter
    tensor.name = name
    tensor.stop_gradient = stop_gradient
    return tensor


class _Unpickler(pickle.Unpickler):
    weights: dict[str, Any]
    made: dict[int, Any]

    def persistent_load(self, reference: Any) -> Any:
        if isinstance(reference, dict):  # it takes the place of one that holds a secret
            return reference
        number, source, *details = reference
        if number not in self.made:
            array = self.weights.pop(source) if isinstance(source, str) else source
            self.made[number] = make_tensor(array, *details)
        return self.made[number]


def unpickle(file: IO[bytes], weights: dict[str, Any]) -> Any:
    unpickler = _Unpickler(file)
    unpickler.weights, unpickler.made = weights, {}
    return unpickler.load()


def read_pickle(prefix: Path, instead: Path | None = None) -> Any:
    with open(prefix.with_name(prefix.name + ".pdparams"), "rb") as file:
        weights = pickle.load(file)
    with open(instead or prefix.with_name(prefix.name + ".pkl"), "rb") as file:
        return unpickle(file, weights)


def open_pickle(prefix: Path) -> Any:
    with dynamic_mode():
        try:
            network = read_pickle(prefix)
        except Exception as error:
            raise mlflow_error(
                f"Python {sys.version.split()[0]} cannot open {prefix.name}.pkl: {error!r}. A "
                "pickled network needs the Python in python_env.yaml and the packages in "
                "requirements.txt."
            ) from error
        network.eval()
    return network


def probe_inputs(shapes: Sequence[Sequence[int]], dtypes: Sequence[Any]) -> Arrays:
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


def record_probe(arrays: Arrays, outputs: Arrays, kernels: Kernels) -> dict[str, Any]:
    """Its answers to `probe_inputs`. Code may answer otherwise elsewhere, so each load checks."""
    values = [" ".join(f"{value:.6g}" for value in part) for part in _some_values(outputs)]
    return {"shapes": [list(array.shape) for array in arrays], "values": values, "kernels": kernels}


def check_probe(graph: Graph, run: Callable[[Arrays], Arrays]) -> None:
    if not (probe := graph.probe):
        return
    arrays = probe_inputs(probe["shapes"], [spec["dtype"] for spec in graph.inputs])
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
