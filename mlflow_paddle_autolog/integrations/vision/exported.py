"""The files that a suite's exporter wrote, and the model that is made of them."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...faults import describe
from ...training import Training
from .weights_file import read_weights

if TYPE_CHECKING:
    from ...model.facts import Description

GRAPH_SUFFIXES = (".json", ".pdmodel")
SETTINGS_NAMES = ("inference.yml", "infer_cfg.yml")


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
