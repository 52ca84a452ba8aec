"""Opens a network that could not be exported: a pickle whose weights lie beside it."""

import pickle
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import mlflow_error
from .graphs import dynamic_mode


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
