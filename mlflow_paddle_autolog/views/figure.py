"""Draws learning curves. Uses no pyplot, so it leaves the user's figures and backend alone."""

import base64
import gc
import io
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..journal.operations import Tags
from ..journal.reader import Journal
from ..reports.drawing import text_style
from ..runs.reader import as_series, points_by_key
from ..runs.tags import eval_name
from .series import AXES, RunSeries, Series, make_series

_BUCKETS = 600
_MOST_PANELS = 12
_BOOKKEEPING = re.compile(
    r"(global_(save_)?)?step|epoch|batch_size|samples|ips|eta.*|epoch_time|(batch|reader|data)_cost"
    r"|.*(runtime|per_sec|per_second|_memory|memory_|mem_used|_mem_).*|loss_\d+_mean"
    r"|iou_class_\d+|total_flos|weights/.*|gradients/(?!(.*\.)?norm$).*"
)
# A last batch's loss gives way to the mean, and a Trainer's closing average to its curve.
_SUPERSEDED = {"loss": "loss_mean", "eval_loss": "eval_loss_mean", "train_loss": "loss"}
_X_LABELS = {"step": "step", "epoch": "epoch", "elapsed": "elapsed (s)"}
# Thinned as it grows, so that a long run takes no longer to draw than a short one.
_BUCKETS_KEPT = 4000

_followed: dict[Path, tuple[RunSeries, int]] = {}  # with the offset that has been read
gc.freeze()  # or the collection after each drawing would walk all of MLflow


class CurvesFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook even if pyplot has never been imported."""
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(image, format="png")
        return image.getvalue()


@dataclass
class _Curve:
    run: RunSeries
    key: str
    label: str


def _sums_up_histogram(run: RunSeries, key: str) -> bool:
    tag = key.rpartition("/")[0]
    return f"{tag}/median" in run.metrics and f"{tag}/std" in run.metrics


def _panels(runs: Sequence[RunSeries], chosen: Sequence[str] | None) -> dict[str, list[_Curve]]:
    panels: dict[str, list[_Curve]] = {}
    for run in runs:
        trained = {
            key: re.sub(r"(?i)^train[/_]", "", run.column(key))
            for key in run.keys_of("train", "epoch")
        }
        for key in run.keys_of("train", "epoch", "eval"):
            if _SUPERSEDED.get(key) in run.metrics:
                continue
            name, label = trained.get(key, ""), "train"
            if run.kind(key) == "eval":
                tail = eval_name(key) or key
                # `eval_dev_f1` joins `f1` if training logs one.
                matches = [n for n in trained.values() if tail.endswith(f"_{n}")]
                name = tail if tail in trained.values() else max(matches, key=len, default=tail)
                label = f"eval {tail.removesuffix(name).strip('_')}".strip()
            elif run.kind(key) == "train" and run.axis == "epoch":
                label = "train (steps)"
            name = "loss" if name == "loss_mean" else name
            is_minor = _BOOKKEEPING.fullmatch(name) or _sums_up_histogram(run, key)
            if name in chosen or key in chosen if chosen else not is_minor:
                panels.setdefault(name, []).append(_Curve(run, key, label))
    if not chosen:
        for name in {"lr", "learning_rate"} & panels.keys():
            is_constant = all(np.ptp(c.run.metrics[c.key].values) == 0 for c in panels[name])
            if is_constant and len(panels) > 1:
                del panels[name]
    order = sorted(panels, key=lambda name: (name != "loss", name in ("lr", "learning_rate"), name))
    return {name: panels[name] for name in order[: None if chosen else _MOST_PANELS]}


def _positions(run: RunSeries, series: Series, unit: str, x: str) -> np.ndarray | None:
    return run.elapsed(series.times) if x == "elapsed" else run.convert(series.steps, unit, x)


def _landmarks(run: RunSeries, x: str) -> list[tuple[str, float]]:
    """The best epoch, as the run tells or else by evaluation loss, and an early stop."""
    evaluated: list[str] = [k for k in ("eval_loss_mean", "eval_loss") if k in run.metrics]
    evaluated += run.keys_of("eval")
    if not evaluated or (series := run.on_axis(evaluated[0], run.axis)) is None:
        return []
    best = run.best_at
    if best is None and evaluated[0].startswith("eval_loss") and np.isfinite(series.values).any():
        best = series.steps[np.where(np.isfinite(series.values), series.values, np.inf).argmin()]
    positions = _positions(run, series, run.axis, x)
    if positions is None:
        return []
    marks = []
    if best is not None:
        marks.append(
            (f"best {run.axis} {int(best)}", float(np.interp(best, series.steps, positions)))
        )
    if run.summary.get("early_stopped"):
        marks.append(("early stop", float(positions[-1])))
    return marks


def _default_axis(runs: Sequence[RunSeries]) -> str:
    by_step = any(run.keys_of("train") for run in runs)
    convertible = all(run.axis == "step" or run.epoch_ends() is not None for run in runs)
    has_epochs = any(run.unit(key) == "epoch" for run in runs for key in run.metrics)
    return "step" if by_step and (convertible or not has_epochs) else runs[0].axis


def _draw_panel(axes: Any, curves: list[_Curve], runs: Sequence[RunSeries], x: str) -> None:
    is_overlay = len(runs) > 1
    index_of = {id(run): index for index, run in enumerate(runs)}
    eval_labels = sorted({curve.label for curve in curves if curve.label.startswith("eval")})
    for curve in sorted(
        curves, key=lambda c: (index_of[id(c.run)], c.label != "train (steps)", c.label[0] == "e")
    ):
        series = curve.run.metrics[curve.key].thinned(_BUCKETS)
        if (positions := _positions(curve.run, series, curve.run.unit(curve.key), x)) is None:
            continue
        is_eval, is_faint = curve.label in eval_labels, curve.label == "train (steps)"
        color = 1 + eval_labels.index(curve.label) if is_eval else 0
        # A store keeps infinity as the largest float, which no axis can span.
        values = np.where(np.abs(series.values) < 1e300, series.values, np.nan)
        axes.plot(
            positions,
            values,
            label=f"{curve.run.name}: {curve.label}" if is_overlay else curve.label,
            color=f"C{index_of[id(curve.run)] if is_overlay else color}",
            linestyle="--" if is_overlay and is_eval else "-",
            linewidth=0.8 if is_faint else 1.5,
            alpha=0.35 if is_faint else 1,
            marker="o" if len(values) <= 40 and not is_faint else "",
            markersize=3,
        )
    for run in runs:
        for label, position in _landmarks(run, x):
            tint, style = ("firebrick", "-.") if label == "early stop" else ("seagreen", ":")
            tint = f"C{index_of[id(run)]}" if is_overlay else tint
            axes.axvline(position, color=tint, linestyle=style, linewidth=1.2, label=label)
    if axes.lines:
        labels = [line.get_label() for line in axes.lines]
        for text in axes.legend(axes.lines, labels, fontsize=8, frameon=False).get_texts():
            text.set(**text_style(text.get_text()))


def draw(
    runs: Sequence[RunSeries], x: str | None = None, metrics: Sequence[str] | None = None
) -> CurvesFigure:
    if x not in (None, *AXES):
        raise ValueError(f"`x` takes one of {AXES}, not {x!r}.")
    x = x or _default_axis(runs)
    panels = _panels(runs, metrics)
    keys = {curve.key for curves in panels.values() for curve in curves}
    if unknown := set(metrics or ()) - panels.keys() - keys:
        raise ValueError(
            f"No metric {sorted(unknown)}. There are: {', '.join(_panels(runs, None))}."
        )
    columns = 2 if len(panels) == 4 else min(max(len(panels), 1), 3)
    rows = max(math.ceil(len(panels) / columns), 1)
    figure = CurvesFigure(figsize=(4.2 * columns, 3.1 * rows), dpi=100, layout="constrained")
    FigureCanvasAgg(figure)
    if not panels:
        figure.text(0.5, 0.5, "No metrics yet", ha="center", color="gray")
    for index, (name, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        _draw_panel(axes, curves, runs, x)
        axes.set_title(name, **text_style(name))
        axes.set_xlabel(_X_LABELS[x])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=x != "elapsed"))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def read_new_points(journal: Journal, offset: int, run: RunSeries) -> int:
    entries, grown = list(journal.entries(offset)), {}
    tags = [entry.operation for entry in entries if isinstance(entry.operation, Tags)]
    for key, points in as_series(points_by_key(entry.operation for entry in entries)).items():
        parts = [*filter(None, [run.metrics.get(key)]), make_series(points)]
        joined = Series(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        grown[key] = joined.in_order().thinned(_BUCKETS_KEPT)
    run.update(grown, tags)
    return entries[-1].end if entries else offset


def draw_journal(folder: Path, x: str | None, is_last: bool) -> str:
    """Follow a journal, in the process that draws. Returns a PNG of its curves, as base64."""
    journal = Journal(folder)
    new = RunSeries(journal.header.run_name, journal.header.start_time), 0
    run, offset = _followed.pop(folder, new)
    offset = read_new_points(journal, offset, run)
    if not is_last:
        _followed[folder] = run, offset
    return base64.b64encode(draw([run], x)._repr_png_()).decode()
