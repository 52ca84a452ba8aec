"""Notices the first loss that is not finite, and keeps the curve that led there."""

import math
import re
import threading
from collections import deque
from functools import lru_cache

import numpy as np

from ...reports import findings
from ...runs import tags
from ...runs.tags import eval_name
from ..context import Context
from ..events import LayerDiverged
from .drawing import log_charts

_LOSS = re.compile(r"(?i)loss(?!_?scal)|^(avg_)?cost$")
_RECORD = re.compile(r"(?i)best|lowest|(^|[_/])min($|_)")  # which begins at infinity
_MOST_CURVES, _POINTS_KEPT = 8, 1000


@lru_cache(maxsize=4096)
def is_loss(key: str) -> bool:
    return bool(_LOSS.search(key)) and not _RECORD.search(key) and eval_name(key) is None


class _LossHistory:
    """The latest points, and evenly spaced ones from before."""

    def __init__(self) -> None:
        self.latest: deque[tuple[int, float]] = deque(maxlen=_POINTS_KEPT)
        self._earlier: list[tuple[int, float]] = []
        self._count, self._stride = 0, 1

    def add(self, point: tuple[int, float]) -> None:
        self.latest.append(point)
        if self._count % self._stride == 0:
            self._earlier.append(point)
            if len(self._earlier) > 2 * _POINTS_KEPT:
                self._earlier, self._stride = self._earlier[::2], 2 * self._stride
        self._count += 1

    def as_chart(self, name: str) -> findings.Curve:
        steps, values = np.transpose(sorted(dict([*self._earlier, *self.latest]).items()))
        return findings.Curve(name, steps, values)


class DivergenceWatch:
    """Reads only numbers that have reached the host anyway, on the thread that logs them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._curves: dict[str, _LossHistory] = {}
        self._first = threading.Lock()
        self._layer_note = ""
        context.metrics.watch_steps = self._see
        context.events.subscribe(LayerDiverged, self._note_layer, "the divergence")

    def _see(self, step: int, values: dict[str, float]) -> None:
        curves = self._curves
        for key in filter(is_loss, values):
            if not math.isfinite(value := values[key]):
                if self._first.acquire(blocking=False):
                    self._context.metrics.watch_steps = None
                    with self._context.guard("the divergence"):
                        self._report(key.removesuffix("_step"), value, step)
                return
            if key in curves:
                curves[key].add((step, value))
            elif len(curves) < _MOST_CURVES:
                curves.setdefault(key, _LossHistory()).add((step, value))

    def _note_layer(self, event: LayerDiverged) -> None:
        if not self._layer_note:
            self._layer_note = f" {event.note}"
            self._context.recording.set_tags({tags.DIVERGED_LAYER: event.layer})

    def _report(self, key: str, value: float, step: int) -> None:
        context = self._context
        context.recording.set_tags({tags.DIVERGED_AT: step})
        path = context.recording.numbered("divergence", ".png")
        advice = " log_gradients=True would name the layer." * (not context.options.log_gradients)
        context.warn(
            f"Training diverged at step {step}: {key} is {value}.{self._layer_note} The run's "
            f"{path} has the curve up to there.{advice}"
        )
        curves = [c.as_chart(name.removesuffix("_step")) for name, c in self._curves.items()]
        log_charts(context, {path: findings.Divergence(curves, "step", step)}, path)
