"""Reads metrics from `train.log` as it grows.

The suites behind PaddleX all write `name: number` pairs, after a position in training that each
spells in its own way.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Literal, cast

from ...parsing import LineReader

Kind = Literal["step", "epoch", "eval"]

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_PAIR = re.compile(
    rf"([^\W\d][\w@./-]*)(?:\([^)]*\))?: ?({_NUMBER})(?![\d:/.]| days?,)", re.IGNORECASE
)
_TIME = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d) (\d\d):(\d\d):(\d\d)(?:[,.](\d{3}))?")
_COLOR = re.compile(r"\x1b\[[0-9;]*m")

_E, _B, _N, _G = r"(?P<epoch>\d+)", r"(?P<batch>\d+)", r"(?P<batches>\d+)", r"(?P<step>\d+)"
# What the line reports, the number of that suite's first epoch, and how the line goes.
_LINES: list[tuple[Kind, int, re.Pattern[str]]] = [
    (cast(Kind, kind), first_epoch, re.compile(pattern))
    for kind, first_epoch, pattern in (
        ("step", 0, rf"\[Train\]\s+\[Epoch {_E}/\d+\], Step: {_B},"),  # PaddleTS
        ("epoch", 0, rf"\[Train\]\s+\[Epoch {_E}\],"),
        ("step", 1, rf"\[Train\]\[Epoch {_E}/\d+\]\[Iter: {_B}/{_N}\]"),  # PaddleClas
        ("epoch", 1, rf"\[Train\]\[Epoch {_E}/\d+\]\[Avg\]"),
        ("eval", 1, rf"\[Eval\]\[Epoch {_E}\]\[Avg\]"),
        ("step", 0, rf"Epoch: \[{_E}\] \[ *{_B}/{_N}\]"),  # PaddleDetection
        ("step", 1, rf"\[TRAIN\] epoch: {_E}, iter: {_G}/\d+,"),  # PaddleSeg
        ("eval", 0, r"\[EVAL\] #Images: \d+"),
        ("step", 1, rf"epoch: \[{_E}/\d+\], global_step: {_G},"),  # PaddleOCR
        ("eval", 0, r"cur metric,"),
    )
]
_DETECTION_SCORE = re.compile(
    rf"Average Precision +\(AP\) @\[ IoU=0.50:0.95 \| area= *all \|.*= ({_NUMBER})"
    rf"|mAP\(.*\) = ({_NUMBER})%"
)
_OCR_START = re.compile(r"train dataloader has (\d+) iters")
_PLANNED_STEPS = re.compile(r"\[TRAIN\] epoch: \d+, iter: \d+/(\d+),")
_LAST_EPOCH = re.compile(r"(?:epoch: \[|\[Epoch )(\d+)/\1\]")
# PaddleOCR's first figure is the one that it judges by. Its result file has another.
_BEST_SCORE = re.compile(rf"best metric, \w+: ({_NUMBER})")
_PROGRESS = re.compile(
    "|".join(
        re.sub(r"\?P<\w+>", "?:", each.pattern)
        for each in (*(p for *_, p in _LINES), _DETECTION_SCORE, _OCR_START, _BEST_SCORE)
    )
    + r"|Average (Precision|Recall) +\(A[PR]\) @"
)
_RENAMED = {
    "learning_rate": "lr",
    "ips": "samples_per_sec",
    "data_cost": "reader_cost",
    "avg_reader_cost": "reader_cost",
    "avg_batch_cost": "batch_cost",
}


@dataclass
class Reading:
    metrics: dict[str, float]
    position: int  # a step or an epoch
    kind: Kind
    time: int | None


def time_of(line: str) -> int | None:
    if match := _TIME.search(line[:40]):
        with suppress(ValueError):
            *parts, millis = (int(part or 0) for part in match.groups())
            return int(datetime(*parts).timestamp()) * 1000 + millis  # type: ignore[arg-type]
    return None


def _lines_of(path: Path) -> Iterator[str]:
    reader = LineReader()
    with open(path, "rb") as file:
        while data := file.read(2**20):
            yield from reader.feed(data)
    yield reader.rest()


def progress_in(path: Path) -> str:
    """The lines of a log that report progress or scores. Any other may hold anything."""
    kept: list[str] = []
    lines = (_COLOR.sub("", line) for line in _lines_of(path) if line.strip())
    for is_kept, group in groupby(lines, lambda line: bool(_PROGRESS.search(line))):
        if is_kept:
            kept += group
        else:
            kept.append(f"[Lines left out: {sum(1 for _ in group):,}]")
    return "".join(f"{line}\n" for line in kept)


class TrainLog:
    def __init__(self) -> None:
        self.first_time: int | None = None
        self.last_time: int | None = None
        self.epoch = 0
        self.has_reached_last_epoch = False
        self.planned_steps: int | None = None  # PaddleSeg says so
        self.best_score: float | None = None
        self._offset = 0
        self._lines = LineReader()
        self._epoch_start = self._resumed_at = 0
        self._new_epoch_length = 0  # until the first step after a start
        self._batch_epoch: int | None = None
        self._last_batch, self._stride = 0, 1
        self._reported: set[int] = set()

    def read(self, path: Path, *, to_the_end: bool = False) -> Iterator[Reading]:
        with open(path, "rb") as file:
            file.seek(self._offset)
            while data := file.read(2**20):
                self._offset += len(data)
                yield from filter(None, map(self._parse, self._lines.feed(data)))
        # A line without its end may stop in the middle of a number.
        if to_the_end and (reading := self._parse(self._lines.rest())):
            yield reading

    def _step_of(self, epoch: int, found: dict[str, str | None]) -> int:
        if printed := found.get("step"):
            step = int(printed)
            if self._new_epoch_length:  # PaddleOCR counts from 0 again when it resumes
                done, self._new_epoch_length = epoch * self._new_epoch_length, 0
                self._resumed_at = done if step <= done else 0
            return self._resumed_at + step
        batch = int(found["batch"] or 0)
        if found.get("batches"):
            return epoch * int(found["batches"] or 0) + batch
        # PaddleTS does not say how long an epoch is, so its last report marks the end.
        if self._batch_epoch not in (None, epoch):
            self._epoch_start += self._last_batch + self._stride
        elif batch > self._last_batch:
            self._stride = batch - self._last_batch
        self._batch_epoch, self._last_batch = epoch, batch
        return self._epoch_start + batch

    def _parse(self, raw: str) -> Reading | None:
        line = _COLOR.sub("", raw).replace("\xa0", " ")
        if time := time_of(line):
            time = max(time, self.last_time or 0)  # the trainer's clock may have been set back
            self.first_time, self.last_time = self.first_time or time, time
        self.has_reached_last_epoch |= bool(_LAST_EPOCH.search(line))
        if planned := _PLANNED_STEPS.search(line):
            self.planned_steps = int(planned[1])
        if start := _OCR_START.search(line):
            self._new_epoch_length = int(start[1])
        if best := _BEST_SCORE.search(line):
            self.best_score = float(best[1])
        if score := _DETECTION_SCORE.search(line):
            value = float(score[1]) if score[1] else float(score[2]) / 100
            return Reading({"eval_map": value}, self.epoch, "eval", time)
        matches = ((kind, first, match) for kind, first, p in _LINES if (match := p.search(line)))
        if (recognised := next(matches, None)) is None:
            return None
        kind, first_epoch, match = recognised
        found = match.groupdict()
        if found.get("epoch"):
            self.epoch = max(int(found["epoch"]) - first_epoch, 0)
        # A finished log can end with its last lines again, where two processes wrote to it.
        if (report := hash((self.epoch, line[match.start() :]))) in self._reported:
            return None
        self._reported.add(report)
        metrics: dict[str, float] = {}
        for name, number in _PAIR.findall(line[match.end() :]):
            name = re.sub(r"^val_(0_)?", "eval_", _RENAMED.get(name, name))
            key = {"step": f"{name}_step", "eval": f"eval_{name}"}.get(kind, name)
            metrics.setdefault(key, float(number))  # of several optimizers' rates, the first
        position = self._step_of(self.epoch, found) if kind == "step" else self.epoch
        return Reading(metrics, position, kind, time)
