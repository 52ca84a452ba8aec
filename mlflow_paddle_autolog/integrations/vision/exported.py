"""The files that a suite wrote, and the model that is made of them."""

import pickle
import shutil
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...faults import describe
from ...training import Training

if TYPE_CHECKING:
    from ...model.facts import Description

# What a pickle of arrays names. It may be anyone's, and nothing here does more than fill an array.
_MEANINGS: dict[tuple[str, str], Any] = {
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): lambda code, *_: np.dtype(np.dtype(code).str.replace("O", "V"), copy=True),
    ("numpy", "scalar"): lambda dtype, data: np.frombuffer(data, dtype)[0].item(),
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}
GRAPH_SUFFIXES = (".json", ".pdmodel")
SETTINGS_NAMES = ("inference.yml", "infer_cfg.yml")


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


def description_of(
    training: Training,
    settings: Mapping[str, Any],
    *,
    names: list[Any] | None,
    files: Mapping[str, Path | None],
    trained: Path | None,
    gives_results: bool,
) -> "Description":
    """What the suite knows about its graph.

    Args:
        settings: Those of `inference.yml`.
        names: The classes, or the characters of a text recogniser.
        files: To copy, by their names in the model.
        trained: The weights under the keys by which `load_weights` fills a network.
    """
    from ...model import weights_index
    from . import inference_settings

    def write_files(folder: Path) -> None:
        for name, path in files.items():
            if path is not None:
                shutil.copyfile(path, folder / name)
        if trained is None:
            return
        try:
            weights = read_weights(trained)
        except Exception as error:  # a damaged pickle raises nearly anything
            training.warn(
                f"load_weights will not work, as {trained.name} cannot be read: {describe(error)}"
            )
        else:
            weights_index.write(folder, weights.items())

    found = inference_settings.describe(settings, names)
    return replace(found, write_files=write_files, gives_results=gives_results)
