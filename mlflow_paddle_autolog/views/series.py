"""A run's metrics as arrays, and what each key means."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..journal import operations, stamps
from ..runs import guesses
from ..runs.tags import FRONT_END, Axis, Meaning

AXES = ("step", "epoch", "elapsed")

_LOG_PROGRESS = ("paddlenlp", "paddleformers", "paddleseg")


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


def make_series(points: list[tuple[int, float, int]]) -> Series:
    steps, values, times = zip(*points, strict=True)
    return Series(np.array(steps, "int64"), np.array(values, "float64"), np.array(times, "int64"))


def whole(positions: np.ndarray) -> np.ndarray:
    return np.ceil(positions.round(6)).astype("int64")


@dataclass
class RunSeries:
    name: str
    start_time: int
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Series] = field(default_factory=dict)
    meanings: dict[str, Meaning] = field(default_factory=dict)

    def update(self, metrics: dict[str, Series], tags: list[operations.Tags]) -> None:
        """Replace these metrics, and set the tags as they will be when they reach the store."""
        self.metrics |= metrics
        for operation in tags:
            self.tags |= stamps.tags_to_set(operation, self.tags)
        self.meanings = guesses.meanings_of(self.metrics, self.tags)

    @property
    def axis(self) -> Axis:
        """What the run's evaluations are counted in."""
        return guesses.axis_of(self.tags, self.metrics)

    @property
    def summary(self) -> dict[str, float]:
        return {key: float(self.metrics[key].values[-1]) for key in self.keys_of("summary")}

    @property
    def best_at(self) -> float | None:
        """By early stopping, or else by the checkpoint monitor, which older runs have as a tag."""
        summary, tag = self.summary, self.tags.get("mlflow.paddle.best", "")
        judged = summary.get(f"best_{self.axis}", summary.get(f"best/{self.axis}"))
        return float(tag) if judged is None and tag.isdigit() else judged

    def kind(self, key: str) -> str:
        """One of "train" (by step), "epoch", "eval" and "summary"."""
        axis, role = self.meanings[key]
        return "epoch" if (axis, role) == ("epoch", "train") else role

    def keys_of(self, *kinds: str) -> list[str]:
        return [key for key in self.metrics if self.kind(key) in kinds]

    def column(self, key: str) -> str:
        return (
            key.removesuffix("_step") if self.axis == "epoch" and self.kind(key) == "train" else key
        )

    def unit(self, key: str) -> str:
        return "epoch" if self.meanings[key].axis == "epoch" else "step"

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
            last_steps = np.append(steps[0] - 1, steps[is_last])
            return np.append(epochs[0] - 1, epochs[is_last]), last_steps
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
        return np.maximum(times - self.start_time, 0) / 1000  # two clocks may have given them
