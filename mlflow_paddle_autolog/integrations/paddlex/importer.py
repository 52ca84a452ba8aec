"""Makes a run from a finished training's folder. That of a vision suite has no result file."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...options import Options
from ...parsing import UnreadableFile, decode, section
from ...training import RunRequest, Training, imports
from ..vision.exported import SETTINGS_NAMES, read_numbers
from .folder_reader import FolderReader, has_ended
from .output import LOG_NAME, RESULT_NAMES, OutputFolder
from .train_log import TrainLog

_WEIGHTS = ("best_accuracy", "best_model", "model_final", "latest")  # the preferred one first
_SETTING = re.compile(r"(?:ppcls|root) INFO: ( *)(\w+) : ?(.*)")
_MOST_BYTES_OF_SETTINGS = 2**20


def weights_of(folder: OutputFolder) -> Path | None:
    return next(filter(None, (folder.file(f"{name}.pdparams") for name in _WEIGHTS)), None)


def _state(path: Path | None) -> dict[str, float]:
    with suppress(Exception):  # a damaged pickle raises nearly anything
        return read_numbers(path) if path else {}
    return {}


def as_result(folder: OutputFolder) -> dict[str, Any]:
    """What PaddleX's result file would say of the best model. Empty for any other folder."""
    if (weights := weights_of(folder)) is None:
        return {}
    best = {
        "pdparams": str(weights),
        "score": _state(folder.file("best_model.pdstates")).get("metric"),
    }
    # A distillation exports each of its networks.
    exported = sorted(folder.glob("inference*/**/*.pdiparams"), key=lambda p: "Teacher" in str(p))
    if exported:
        near = (p / name for p in exported[0].parents[:2] for name in SETTINGS_NAMES)
        settings = next(filter(None, (folder.file(str(path)) for path in near)), "")
        best |= {"pdiparams": str(exported[0]), "inference_config": str(settings)}
    return {"models": {"best": best}}


def has_saved_last_epoch(folder: OutputFolder) -> bool:
    """PaddleDetection names those weights, and PaddleOCR notes the epoch beside its latest."""
    if folder.file("model_final.pdparams"):
        return True
    epochs = section(folder.mapping(folder.config_name()) or {}, "Global").get("epoch_num")
    return _state(folder.file("latest.states")).get("epoch", -1) == epochs


def saved_scores(folder: OutputFolder) -> dict[int, float]:
    """PaddleDetection's mAP by epoch, from 0, as the files beside its checkpoints have it."""
    states = map(_state, [*folder.glob("*.pdstates"), *folder.glob("*/*.pdstates")])
    scores = {int(s["epoch"]) - 1: s["metric"] for s in states if {"epoch", "metric"} <= s.keys()}
    return dict(sorted(scores.items()))


def printed_settings(log: Path) -> dict[str, str]:
    """PaddleClas saves no settings, but begins its log with them, indented by four."""
    with open(log, "rb") as file:
        lines = decode(file.read(_MOST_BYTES_OF_SETTINGS)).splitlines()
    found: dict[str, str] = {}
    path: list[str] = []
    for indent, name, value in (m.groups() for line in lines if (m := _SETTING.search(line))):
        path[len(indent) // 4 :] = [name]
        if value.strip():
            found[".".join(path)] = value.strip()
    return found


class NotImportable(Exception):
    pass


def import_folder(path: Path, options: Options) -> imports.Imported:
    if not path.is_dir():
        raise NotImportable(f"{path} is not a folder.")
    folder = OutputFolder(path)
    result_name = folder.result_file()
    if not (result_name or weights_of(folder)):
        raise NotImportable(
            f"{path} has neither {' nor '.join(RESULT_NAMES)}, so it is not the output of a "
            "PaddleX training that has ended, nor the best or last weights of PaddleOCR, "
            "PaddleDetection or PaddleClas."
        )
    try:
        result = folder.mapping(result_name) or {}
        folder.mapping(folder.config_name())
    except UnreadableFile as error:
        raise NotImportable(str(error)) from None
    log = TrainLog()
    if file := folder.file(LOG_NAME):
        for _ in log.read(file):
            pass
    is_running = not has_ended({"done_flag": result.get("done_flag") is True}, log)
    if result_name and is_running and "err_msg" not in result:
        raise NotImportable(f"{result_name} says that the training has not ended.")
    return imports.once(folder.identity(), options, partial(_record, folder, log))


def _record(folder: OutputFolder, log: TrainLog, options: Options) -> imports.Imported:
    is_whole = folder.result_file() or has_saved_last_epoch(folder)
    status = "FINISHED" if is_whole or log.has_reached_last_epoch else "KILLED"
    run = RunRequest(start_time=log.first_time, is_import=True)
    with Training("paddlex", options, axis="epoch", run=run) as training:
        training.complete(result := FolderReader(folder, training).result())
        training.finish(status if result.error is None else "FAILED", end_time=log.last_time)
    return imports.Imported.by(training)
