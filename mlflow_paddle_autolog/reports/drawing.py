"""Draws the charts. The margins are worked out here, since matplotlib's layouts are slow."""

import io
import math
import re
from contextlib import suppress
from functools import cache, singledispatch
from typing import Any
from unicodedata import east_asian_width

import matplotlib
import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from PIL import Image

from . import findings

_CHINESE_FONT = re.compile(
    r"CJK|Source Han|Noto Sans SC|WenQuanYi|SimHei|YaHei|PingFang|Heiti|Hiragino Sans GB|AR PL"
)
_DPI = 130
_WIDEST_NAME = 26  # in Latin letters
_INCHES_FOR_A_LETTER = 0.078
_STYLE = {
    "font.size": 9,
    "text.hinting": "no_autohint",  # the default takes half as long again
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.5",
    "axes.titley": 1.0,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@cache
def _chinese_fonts() -> list[str]:
    def installed() -> list[str]:
        names = {font.name for font in font_manager.fontManager.ttflist}
        return sorted(name for name in names if _CHINESE_FONT.search(name))[:1]

    if not installed():  # matplotlib's list misses fonts that were installed after it was made
        listed = {font.fname for font in font_manager.fontManager.ttflist}
        for path in set(font_manager.findSystemFonts()) - listed:
            with suppress(Exception):
                font_manager.fontManager.addfont(path)
    return installed()


def text_style(text: str) -> dict[str, Any]:
    extra = [] if text.isascii() else _chinese_fonts()
    return {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], *extra]}


def _width(text: str) -> float:
    """In ordinary Latin letters."""
    return sum(1.7 if east_asian_width(c) in "WF" else 1.25 if c.isupper() else 1 for c in text)


def _short(name: str, widest: int = _WIDEST_NAME) -> str:
    """Cut out of the middle, since long names often differ only at their ends."""
    name = short = " ".join(name.split())
    kept = widest // 2
    while _width(short) > widest:
        short, kept = f"{name[:kept]}…{name[-kept:]}", kept - 1
    return short


def _inches(names: list[str]) -> float:
    return max(map(_width, names)) * _INCHES_FOR_A_LETTER


def _figure(width: float, height: float, title: str, note: str) -> Figure:
    figure = Figure((width, height), _DPI)
    figure.text(0.15 / width, 1 - 0.3 / height, title, fontsize=12, weight="bold")
    figure.text(0.15 / width, 1 - 0.52 / height, note, color="0.35", **text_style(note))
    return figure


def _axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Any:
    """Placed in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


class _Square:
    """A part of a figure whose sides run from 0 to 1, and which is placed in inches.

    Every classifier's training ends with these pictures, and an `Axes` is slow to make.
    """

    def __init__(self, figure: Figure, left: float, bottom: float, side: float) -> None:
        self._figure = figure
        self.transform = Affine2D().scale(side).translate(left, bottom) + figure.dpi_scale_trans

    def line(self, x: Any, y: Any, **style: Any) -> None:
        self._figure.add_artist(Line2D(x, y, transform=self.transform, **style))

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        style = {"ha": "center", "va": "center", **text_style(text), **style}
        self._figure.text(x, y, text, transform=self.transform, **style)


def _count(number: int) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= max(size, 1e4):
            return f"{number / size:.{int(number < 10 * size)}f}{letter}"
    return str(number)


@singledispatch
def _draw(chart: object) -> Figure:
    raise TypeError(f"{type(chart).__name__} is no chart")


@_draw.register
def _(chart: findings.ConfusionMatrix) -> Figure:
    names, count = list(map(_short, chart.names)), len(chart.names)
    side, note = max(3.4, 0.36 * count), f"{chart.note}. Shaded by share of the row."
    is_slanted = _inches(names) > side / count
    left, bottom = 0.6 + _inches(names), 0.7 + 0.72 * _inches(names) * is_slanted
    width = max(left + side + 0.3, 0.3 + 0.87 * _inches([note]))
    figure = _figure(width, bottom + side + 0.75, "Confusion matrix", note)
    square = _Square(figure, (width + left - side - 0.3) / 2, bottom, side)
    shares = chart.counts / np.maximum(chart.counts.sum(axis=1, keepdims=True), 1)
    edges = np.linspace(0, 1, count + 1)
    cells = QuadMesh(np.dstack(np.meshgrid(edges, 1 - edges)), transform=square.transform)
    # The root keeps rare mistakes visible beside a dark diagonal.
    cells.set(array=np.sqrt(shares), cmap="Blues", clim=(0, 1), edgecolor="white", linewidth=0.5)
    figure.add_artist(cells)
    middles = (np.arange(count) + 0.5) / count
    for row, column in np.argwhere(chart.counts):
        style = {"c": "white" if shares[row, column] > 0.4 else "0.15", "size": 8 + 3 * (count < 7)}
        square.write(middles[column], 1 - middles[row], _count(chart.counts[row, column]), **style)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    for middle, name in zip(middles, names, strict=True):
        square.write(middle, -0.08 / side, name, va="top", **slant)
        square.write(-0.08 / side, 1 - middle, name, ha="right")
    square.write(0.5, (0.25 - bottom) / side, "Prediction")
    square.write((0.25 - left) / side, 0.5, "Label", rotation=90)
    return figure


def _unit_plot(figure: Figure, left: float, across: str, up: str) -> _Square:
    square = _Square(figure, left, 0.6, 3.05)
    for place in (0, 0.25, 0.5, 0.75, 1):
        square.line([0, 1, np.nan, place, place], [place, place, np.nan, 0, 1], c="0.9", lw=0.8)
    for place in (0, 0.5, 1):
        square.write(place, -0.04, f"{place:g}", c="0.35")
        square.write(-0.02, place, f"{place:g}", c="0.35", ha="right")
    square.write(0.5, -0.11, across)
    square.write(-0.13, 0.5, up, rotation=90)
    return square


@_draw.register
def _(chart: findings.ScoreCurves) -> Figure:
    pairs = list(zip(chart.precision_recall, chart.roc, strict=True))
    labels = [f"{_short(roc.name)}: AP {pr.score:.3f}, AUC {roc.score:.3f}" for pr, roc in pairs]
    width = 8.2 + 0.88 * _inches(labels)
    figure = _figure(width, 4.4, "Precision-recall and ROC curves", f"For {chart.note}.")
    left = _unit_plot(figure, 0.65, "Recall", "Precision")
    right = _unit_plot(figure, 4.5, "False positive rate", "True positive rate")
    right.line([0, 1], [0, 1], c="0.7", ls=":", lw=1)
    for index, (pr, roc) in enumerate(pairs):
        style, height = {"c": f"C{index}", "lw": 1.4}, 0.97 - 0.07 * index
        left.line(pr.x, pr.y, drawstyle="steps-pre", **style)
        right.line(roc.x, roc.y, **style)
        right.line([1.06, 1.13], [height, height], **style)
        right.write(1.16, height, labels[index], ha="left", size=8)
    return figure


@_draw.register
def _(chart: findings.Residuals) -> Figure:
    figure = _figure(7.6, 4.8, "Residuals", chart.note)
    axes, beside = _axes(figure, 0.9, 0.55, 5.2, 3.4), _axes(figure, 6.25, 0.55, 1.15, 3.4)
    density = np.log1p(chart.counts) / np.log1p(max(chart.counts.max(), 3))
    size = 16 if len(chart.counts) < 1000 else 5
    axes.scatter(chart.predictions, chart.residuals, size, alpha=0.2 + 0.8 * density, linewidths=0)
    axes.axhline(0, color="0.3", linewidth=1)
    axes.set(xlabel="Prediction", ylabel="Label minus prediction")
    axes.grid()
    # A whole number of the grid's cells in each bar, or the bars would alternate in height.
    levels = np.unique(chart.residuals)
    cell = np.diff(levels).min() if len(levels) > 1 else max(abs(levels[0]), 1) / 100
    bar = cell * max(math.ceil(np.ptp(levels) / cell / 25), 1)
    edges = np.arange(levels[0] - cell / 2, levels[-1] + bar, bar)
    heights, _ = np.histogram(chart.residuals, edges, weights=chart.counts)
    beside.stairs(heights, edges, orientation="horizontal", fill=True, alpha=0.6)
    beside.set(ylim=axes.get_ylim(), xticks=[], yticks=[], xlabel="Count")
    return figure


@_draw.register
def _(chart: findings.Bars) -> Figure:
    names, height = list(map(_short, chart.names)), 0.26 * len(chart.names) + 0.2
    left = 0.35 + _inches(names)
    figure = _figure(left + 5.4, height + 1.15, chart.title, chart.note)
    axes = _axes(figure, left, 0.4, 4.8, height)
    axes.bar_label(axes.barh(range(len(names)), chart.values, height=0.7), fmt="%.3f", padding=3)
    axes.set_yticks(range(len(names)), names, **text_style("".join(names)))
    axes.set(xlim=(0, 1), ylim=(-0.6, len(names) - 0.4), axisbelow=True)
    axes.grid(axis="x")
    return figure


@_draw.register
def _(chart: findings.Divergence) -> Figure:
    title = f"The loss is not finite at {chart.axis} {chart.at:,}"
    values = np.concatenate([[], *(curve.y for curve in chart.losses)])
    sizes = np.abs(values[values != 0])
    is_steep = sizes.size and sizes.max() / 1000 > sizes.min()
    note = "The loss up to there" + ", on a logarithmic scale" * bool(is_steep)
    figure = _figure(
        7.6, 4.4, title, f"{note}." if values.size else "No loss before it was finite."
    )
    axes = _axes(figure, 0.9, 0.55, 6.4, 3.1)
    for curve in chart.losses:
        axes.plot(curve.x, curve.y, marker="o" if len(curve.x) <= 50 else "", markersize=3)
    axes.axvline(chart.at, color="firebrick", linestyle="--", linewidth=1.2)
    names = [*(_short(curve.name) for curve in chart.losses), "not finite"]
    # With the lines given, a name that begins with an underscore is not left out.
    for text in axes.legend(axes.lines, names, loc="upper left").get_texts():
        text.set(**text_style(text.get_text()))
    if is_steep:
        axes.set_yscale("log" if values.min() > 0 else "symlog")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set(xlabel=chart.axis.capitalize(), ylabel="Loss")
    axes.grid()
    return figure


@_draw.register
def _(chart: findings.Sheet) -> Figure:
    most, side = (4, 3.2) if chart.is_large else (6, 1.5)
    columns, rows = min(len(chart.pictures), most), math.ceil(len(chart.pictures) / most)
    height = side * min(max(pixels.shape[0] / pixels.shape[1] for pixels in chart.pictures), 1)
    note = f"The worst comes first. {chart.legend}"
    width = max((side + 0.25) * columns + 0.15, 3.5, 0.3 + 0.87 * _inches([note]))
    figure = _figure(width, (height + 0.55) * rows + 0.75, "The worst predictions", note)
    for index, (pixels, caption) in enumerate(zip(chart.pictures, chart.captions, strict=True)):
        row, column = divmod(index, columns)
        corner = 0.15 + (side + 0.25) * column, 0.15 + (height + 0.55) * (rows - 1 - row)
        axes = _axes(figure, *corner, side, height)
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
        widest = round(_WIDEST_NAME * side / 1.5)
        caption = "\n".join(_short(line, widest) for line in caption.split("\n")[:2])
        axes.set_title(caption, loc="left", fontsize=8, pad=4, **text_style(caption))
        axes.set(anchor="NW", xticks=[], yticks=[])
        axes.spines[:].set(visible=chart.is_large, color="0.8")
        for x, y, text, colour in chart.notes[index] if chart.notes else ():
            style = {"c": "white", "size": 6.5, "clip_on": True, **text_style(text)}
            style["va"] = "bottom" if y > 0.06 * max(pixels.shape) else "top"
            axes.text(x, y, _short(text), bbox={"fc": colour, "lw": 0, "pad": 1}, **style)
    return figure


def as_png(chart: findings.Chart) -> bytes:
    """In one style, whatever the user's own settings are."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        (canvas := FigureCanvasAgg(_draw(chart))).draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(file := io.BytesIO(), "png", compress_level=2)
    return file.getvalue()


def as_png_files(named: dict[str, findings.Chart]) -> dict[str, bytes]:
    return {name: as_png(chart) for name, chart in named.items()}


def warm_up() -> None:
    as_png(findings.ConfusionMatrix(np.eye(2, dtype=int), ["a", "b"], "0"))
