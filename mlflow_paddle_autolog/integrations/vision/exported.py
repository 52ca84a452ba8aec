"""The files that a suite's exporter wrote, and the model that is made of them."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...faults import describe
from ...training import Training
from .weights_file import read_weights

if TYPE_CHECKING:
    from ...flavor.contents import Contents

GRAPH_SUFFIXES = (".json", ".pdmodel")
SETTINGS_NAMES = ("inference.yml", "infer_cfg.yml")


def complete_model(
    training: Training,
    folder: Path,
    contents: "Contents",
    settings: Mapping[str, Any],
    *,
    names: list[Any] | None,
    files: Mapping[str, Path | None],
    trained: Path | None,
    gives_results: bool,
) -> None:
    """Add to the `folder` of a model what the suite knows about its graph.

    Args:
        settings: Those of `inference.yml`.
        names: The classes, or the characters of a text recogniser.
        files: To copy, by their names in the model.
        trained: The weights under the keys by which `load_weights` fills a network.
    """
    from ...flavor import weights_index
    from . import tasks

    for name, path in files.items():
        if path is not None:
            shutil.copyfile(path, folder / name)
    tasks.describe(contents, settings, names)
    if gives_results and (limit := tasks.default_to_results(contents)):
        training.warn(limit)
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
