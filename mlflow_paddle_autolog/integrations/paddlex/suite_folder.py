"""Reads the output folder of PaddleOCR, PaddleDetection or PaddleClas, which has no result file."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...parsing.settings_file import section
from ...parsing.text import decode
from ..vision.exported import SETTINGS_NAMES
from ..vision.weights_file import read_numbers
from .output import OutputFolder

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
