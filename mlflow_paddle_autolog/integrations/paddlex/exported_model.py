"""The model that an output folder holds."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...faults import Reporter, describe
from ...model.exports.files import InferenceExport
from ...model.facts import Description
from ...parsing import UnreadableFile, section
from .output import OutputFolder, as_result

Warn = Callable[[str], None]


def mapping_in(folder: OutputFolder, name: Any, warn: Warn) -> dict[str, Any]:
    """Empty if that file is missing or cannot be read."""
    try:
        return folder.mapping(name) or {}
    except UnreadableFile as error:
        warn(f"Skipped a file in {folder.path}: {describe(error)}")
        return {}


def result_of(folder: OutputFolder, warn: Warn) -> dict[str, Any]:
    name = folder.result_file()
    return mapping_in(folder, name, warn) if name else as_result(folder)


def export_of(folder: OutputFolder, result: Mapping[str, Any]) -> InferenceExport | None:
    """That of the best weights. The result file names a `.pdmodel` even where it is a `.json`."""
    best = section(result, "models", "best")
    weights = folder.file(best.get("pdiparams") or "inference/inference.pdiparams")
    if not weights or not (found := InferenceExport.around(weights, lambda p: folder.file(str(p)))):
        return None
    return replace(
        found,
        settings_file=folder.file(best.get("inference_config")) or found.settings_file,
        labels=folder.labels(result) or found.labels,
        scaler=found.scaler or folder.file("scaler.pkl"),
        trained=folder.file(best.get("pdparams")),
    )


def description_of(export: InferenceExport, folder: OutputFolder, warn: Warn) -> Description:
    """Raises `NoExport` if Paddle cannot run it."""
    from ...model.exports import trial
    from ...model.state import Diverged

    settings = mapping_in(folder, export.settings_file and str(export.settings_file), warn)
    # PaddleDetection exports COCO's names if `TestDataset` was left as it came.
    if isinstance(names := settings.get("label_list"), list):
        count = mapping_in(folder, folder.config_name(), warn).get("num_classes")
        if isinstance(count, int) and len(names) != count:
            del settings["label_list"]
            warn(
                f"The model's labels are numbers: the export has {len(names)} names for {count} "
                "classes. To get names, point TestDataset at your annotations and export again."
            )
    found = export.description(settings, None, warn)
    with suppress(Diverged):  # writing the model says so, and keeps the weights
        trial.check(export.files, found, Reporter(silent=True))
    return replace(found, gives_results=False) if folder.result_file() else found
