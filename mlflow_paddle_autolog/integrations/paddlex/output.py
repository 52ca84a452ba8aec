"""Reads the output folder of PaddleX or a suite. It may be half written, stale or anyone's."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...model.exports.plain_pickles import read_numbers
from ...parsing import decode, read_settings, section
from .train_log import TrainLog

RESULT_NAMES = ("train_results.json", "train_result.json")
LOG_NAME = "train.log"
CONFIG_NAMES = ("config.yaml", "config.yml")  # PaddleOCR writes the second
# In each of these, the preferred one is first.
_WEIGHTS = ("best_accuracy", "best_model", "model_final", "latest", "best_model/model")
_EXPORTS = ("inference*/**/", "best_model/inference*/", "export*/**/", "")
_SETTING = re.compile(r"(?:ppcls|root) INFO: ( *)(\w+) : ?(.*)")
_MOST_BYTES_OF_SETTINGS = 2**20


def _version(path: Path) -> tuple[int, int, int]:
    facts = path.stat()
    return facts.st_mtime_ns, facts.st_size, facts.st_ino


class OutputFolder:
    def __init__(self, path: str | os.PathLike[str], *, ignore_present: bool = False) -> None:
        """With `ignore_present`, a file counts only once it has been written anew."""
        self.path = Path(path).resolve()
        self._leftovers: dict[Path, tuple[int, int, int]] = {}
        if ignore_present and self.path.is_dir():
            self._leftovers = {
                p.resolve(): _version(p) for p in self.path.rglob("*") if p.is_file()
            }

    def file(self, name: Any) -> Path | None:
        """A file of this training inside the folder, or None."""
        if not isinstance(name, str) or not name or "\0" in name:
            return None
        try:
            path = (self.path / name.replace("\\", "/")).resolve()
            if path.is_relative_to(self.path) and path.is_file():
                return None if self._leftovers.get(path) == _version(path) else path
        except (OSError, RuntimeError):
            pass
        return None

    def glob(self, pattern: str) -> list[Path]:
        return sorted(filter(None, (self.file(str(path)) for path in self.path.glob(pattern))))

    def config_name(self) -> str | None:
        return next(filter(self.file, CONFIG_NAMES), None)

    def mapping(self, name: Any) -> dict[str, Any] | None:
        return read_settings(path) if (path := self.file(name)) else None

    def identity(self) -> str:
        """The same for one training wherever its folder is copied: the log has its times."""
        words: list[str] = []
        for names in ([LOG_NAME], [self.result_file(), "config.yaml"]):
            paths = filter(None, map(self.file, names))
            words = words or [word for path in paths for word in decode(path.read_bytes()).split()]
        digest = hashlib.sha256(" ".join(words).encode())
        weights = self.glob("model_final.pdparams") or self.glob("*.pdparams")
        # PaddleDetection writes neither. PaddleSeg's settings are the same for many trainings.
        is_told = words and (weights or self.file(LOG_NAME) or self.result_file())
        for path in () if is_told else weights or filter(None, [weights_of(self)]):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:32]

    def labels(self, result: Mapping[str, Any]) -> Path | None:
        return self.file(result.get("label_dict")) or self.file("label_dict.txt")

    def result_file(self) -> str | None:
        """Success and failure write under different names, and neither removes the other."""
        present = {
            name: path.stat().st_mtime_ns for name in RESULT_NAMES if (path := self.file(name))
        }
        return max(present, key=present.__getitem__, default=None)


def _by_iteration(folder: OutputFolder) -> dict[int, Path]:
    """PaddleSeg's checkpoints."""
    found = {path.parent.name[5:]: path for path in folder.glob("iter_*/model.pdparams")}
    return {int(number): path for number, path in found.items() if number.isdecimal()}


def weights_of(folder: OutputFolder) -> Path | None:
    named, numbered = (folder.file(f"{name}.pdparams") for name in _WEIGHTS), _by_iteration(folder)
    return next(filter(None, named), None) or numbered.get(max(numbered, default=0))


def _state(path: Path | None) -> dict[str, float]:
    with suppress(Exception):  # a damaged pickle raises nearly anything
        return read_numbers(path) if path else {}
    return {}


def as_result(folder: OutputFolder) -> dict[str, Any]:
    """What PaddleX's result file would say of the best model. A vision suite writes none."""
    if (weights := weights_of(folder)) is None:
        return {}
    score = _state(folder.file("best_model.pdstates")).get("metric")
    score = _state(folder.file("best_model/model.pdstates")).get("mIoU", score)
    best = {"pdparams": str(weights), "score": score}
    if exported := next(filter(None, (folder.glob(f"{at}*.pdiparams") for at in _EXPORTS)), None):
        # A distillation exports each of its networks.
        best["pdiparams"] = str(min(exported, key=lambda path: "Teacher" in path.parent.name))
    return {"models": {"best": best}}


def has_saved_last_epoch(folder: OutputFolder, log: TrainLog) -> bool:
    """PaddleDetection names those weights, and PaddleOCR notes the epoch beside its latest."""
    if folder.file("model_final.pdparams"):
        return True
    settings = folder.mapping(folder.config_name()) or {}
    if numbered := _by_iteration(
        folder
    ):  # with no settings and no log, nothing says that it stopped
        return (log.planned_steps or settings.get("iters", max(numbered))) in numbered
    epochs = section(settings, "Global").get("epoch_num")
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
