"""A run's metrics as arrays, and what each key means."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..delivery import stamps
from ..delivery.records import Record
from ..tracking.tags import AXIS, BEST, FRONT_END, keys_by_step

Points = defaultdict[str, list[tuple[int, float, int]]]  # by key: step, value, time

AXES = ("step", "epoch", "elapsed")

_SUMMARY = re.compile(
    r"stopped_epoch|stopped_step|best_value|best_epoch|best_step|early_stopped|best_score|evaluate_.*"
)
_LOG_PROGRESS = ("paddlenlp", "paddleformers", "paddleseg")
_EVAL = re.compile(
    r"(eval|val|validation)_|(eval|evaluate|val|valid|validation|dev|test)/", re.IGNORECASE
)


class Series(NamedTuple):
    steps: np.ndarray
    values: np.ndarray
    times: np.ndarray  # in ms

    def take(self, chosen: np.ndarray) -> "Series":
        return Series(self.steps[chosen], self.values[chosen], self.times[chosen])

    def in_order(self) -> "Series":
        """By step. Where a step was logged again, as after a resume, the later point stands."""
        ordered = self.take(np.lexsort((self.times, self.steps)))
        return ordered.take(np.append(np.diff(ordered.steps) != 0, True))

    def thinned(self, buckets: int) -> "Series":
        """Each stretch of steps keeps its lowest and highest point, and a gap if it has one."""
        if len(self.steps) <= 3 * buckets:
            return self
        edges = np.linspace(self.steps[0], self.steps[-1] + 1, buckets + 1)
        bounds = np.unique(np.searchsorted(self.steps, edges))
        is_gap = ~np.isfinite(self.values)
        lows, highs = np.where(is_gap, np.inf, self.values), np.where(is_gap, -np.inf, self.values)
        kept = [0, len(self.steps) - 1]
        for start, end in pairwise(bounds):
            kept += [start + lows[start:end].argmin(), start + highs[start:end].argmax()]
            if is_gap[start:end].any():
                kept.append(start + is_gap[start:end].argmax())
        return self.take(np.unique(kept))


def collect(record: Record, points: Points, tag_records: list[Record]) -> None:
    """Take from a journal's record what the views use."""
    if record["op"] == "points":
        for key, value in record["values"].items():
            points[key].append((record["step"], value, record["time"]))
    elif record["op"] == "tags":
        tag_records.append(record)


def make_series(points: list[tuple[int, float, int]]) -> Series:
    steps, values, times = zip(*points, strict=True)
    return Series(np.array(steps, "int64"), np.array(values, "float64"), np.array(times, "int64"))


def whole(positions: np.ndarray) -> np.ndarray:
    return np.ceil(positions.round(6)).astype("int64")


def eval_name(key: str) -> str | None:
    """The key without its evaluation prefix, if it has one."""
    match = _EVAL.match(key)
    return key[match.end() :] if match else None


@dataclass
class RunSeries:
    name: str
    start_time: int
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Series] = field(default_factory=dict)

    def apply_tags(self, records: list[Record]) -> None:
        """Over those that we have, as they will be when they reach the store."""
        for record in records:
            self.tags |= stamps.tags_to_set(record, self.tags)

    @property
    def axis(self) -> str:
        """What the steps of plain keys count: "epoch" or "step". Stock leaves no tag."""
        return self.tags.get(AXIS) or ("epoch" if "step" in self.metrics else "step")

    @property
    def best_at(self) -> float | None:
        """By early stopping, or else by the checkpoint monitor."""
        judged, tag = self.last(f"best_{self.axis}"), self.tags.get(BEST, "")
        return float(tag) if judged is None and tag.isdigit() else judged

    def kind(self, key: str) -> str:
        """One of "train" (by step), "epoch", "eval" and "summary"."""
        if _SUMMARY.fullmatch(key) or key.startswith("system/"):
            return "summary"
        if eval_name(key) is not None:
            return "eval"
        return "train" if key.endswith("_step") or self._counts_steps(key) else "epoch"

    def _counts_steps(self, key: str) -> bool:
        return self.axis == "step" or key in keys_by_step(self.tags)

    def column(self, key: str) -> str:
        return (
            key.removesuffix("_step") if self.axis == "epoch" and self.kind(key) == "train" else key
        )

    def unit(self, key: str) -> str:
        return "step" if self.kind(key) == "train" or self._counts_steps(key) else "epoch"

    def last(self, key: str) -> float | None:
        return float(self.metrics[key].values[-1]) if key in self.metrics else None

    def epoch_ends(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Epochs, and the step at which each ended, where the run tells."""
        if self.axis == "epoch" and "step" in self.metrics:
            logged, last_batches, _ = self.metrics["step"]
            epochs = np.arange(-1, logged[-1] + 1)
            # An epoch that was not logged is taken to be as long as its neighbours.
            lengths = np.interp(epochs[1:], logged, last_batches + 1).round()
            return epochs, np.append(0, np.cumsum(lengths)) - 1
        if self.axis == "epoch" and {"loss", "loss_step"} <= self.metrics.keys():
            # PaddleX counts no batches, but each epoch's line follows its last step's.
            by_epoch, by_step = self.metrics["loss"], self.metrics["loss_step"]
            last = np.searchsorted(by_step.times, by_epoch.times, side="right") - 1
            return np.append(-1, by_epoch.steps), np.append(-1, by_step.steps[last.clip(0)])
        if self.axis == "step" and "epoch" in self.metrics:
            steps, epochs, _ = self.metrics["epoch"]
            # The suites log how many epochs are done; an own loop logs which one it is in.
            if self.tags.get(FRONT_END) in _LOG_PROGRESS or (epochs % 1).any():
                return np.append(0, epochs) - 1, np.append(0, steps)
            is_last = np.append(np.diff(epochs) != 0, True)
            return np.append(epochs[0] - 1, epochs[is_last]), np.append(
                steps[0] - 1, steps[is_last]
            )
        return None

    def convert(self, positions: np.ndarray, unit: str, to: str) -> np.ndarray | None:
        """Between steps and epochs. Epoch e stands at its last step, so its steps lie before e."""
        if unit == to:
            return positions
        if (ends := self.epoch_ends()) is None or len(ends[0]) < 2:
            return None
        source, target = ends if unit == "epoch" else ends[::-1]
        rate = (target[-1] - target[-2]) / ((source[-1] - source[-2]) or 1)
        return np.interp(positions, source, target) + np.maximum(positions - source[-1], 0) * rate

    def on_axis(self, key: str, unit: str) -> Series | None:
        """A step belongs to the epoch that it is in, and the last of an epoch stands for it."""
        series = self.metrics[key]
        if self.unit(key) == unit:
            return series
        positions = self.convert(series.steps, self.unit(key), unit)
        return None if positions is None else series._replace(steps=whole(positions)).in_order()

    def elapsed(self, times: np.ndarray) -> np.ndarray:
        return (times - self.start_time) / 1000
