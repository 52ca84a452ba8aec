"""Takes an evaluation batch by batch, and chooses the report that its shapes and its task allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..split_tensors import holds_split
from .classification import OneLabel, SeveralLabels, yes_or_no
from .entities import EntityScores
from .findings import Findings, NoReport, as_array
from .regression import RegressionScores
from .samples import Inputs, WorstRows
from .segmentation import SegmentationScores

_MOST_CLASSES_IN_DOUBLE = 100  # which tells sure answers apart, and takes twice the time
_Tally = OneLabel | SeveralLabels | RegressionScores | SegmentationScores | EntityScores


class Report(Protocol):
    is_unclear: bool

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        """Raises `NoReport` if there is nothing to say."""


@dataclass(frozen=True)
class ReportKind:
    task: str | None  # the name of the model's; None if nothing decides
    gives_logits: bool = False  # for "multilabel"; without it, the values tell
    ignored: int | None = None  # a label that does not count
    classes: Sequence[Any] | None = None


def _is_float(tensor: Any) -> bool:
    return any(name in str(tensor.dtype).lower() for name in ("float", "fp", "bf"))


def _class_axis(outputs: Any, labels: Any) -> int:
    """For scores by pixel: the axis without which they are shaped as their labels."""
    for axis in (1, 3):
        pixels = list(outputs.shape)
        pixels[axis] = 1
        if list(labels.shape) in (pixels, pixels[:axis] + pixels[axis + 1 :]):
            return axis
    raise NoReport


class Predictions:
    """Keeps counts and sums, and no rows but the `samples` worst. Tensors may be on any device."""

    def __init__(self, judge: Callable[[Any], ReportKind], samples: int) -> None:
        """`judge` is given the first outputs."""
        self._judge, self._worst = judge, WorstRows(samples)
        self._tally: Any = None
        self.is_unclear = False

    def add(self, outputs: Any, labels: Any, inputs: Inputs | None = None) -> None:
        if self.is_unclear or 0 in outputs.shape:
            return
        self.is_unclear = True  # unless all goes well, since a part would pass for the whole
        try:
            if not (_is_float(outputs) and list(outputs.shape)[:1] == list(labels.shape)[:1] != []):
                raise NoReport
            if holds_split([outputs, labels, inputs]):
                raise NoReport
            if self._tally is None:
                self._kind = self._judge(outputs)
                self._gives_logits = self._kind.gives_logits
            add = {3: self._add_tags, 4: self._add_masks}.get(len(outputs.shape), self._add_rows)
            add(outputs, labels, inputs or {})
            self.is_unclear = False
        except NoReport:
            self._tally = None

    def _of_kind(self, kind: type[_Tally], *arguments: Any) -> Any:
        self._tally = self._tally or kind(*arguments)
        if not isinstance(self._tally, kind):
            raise NoReport
        return self._tally

    def _sigmoid(self, scores: np.ndarray) -> np.ndarray:
        self._gives_logits = self._gives_logits or not 0 <= scores.min() <= scores.max() <= 1
        return np.exp(-np.logaddexp(0, -scores)) if self._gives_logits else scores

    def _add_rows(self, outputs: Any, labels: Any, inputs: Inputs) -> None:
        kind, worst = self._kind.task, self._worst
        if kind not in ("multiclass", "multilabel", "regression") or len(outputs.shape) > 2:
            raise NoReport
        scores, labels = as_array(outputs).reshape(outputs.shape[0], -1), as_array(labels)
        width = scores.shape[1]
        scores = scores.astype("float64" if width <= _MOST_CLASSES_IN_DOUBLE else "float32")
        # Minus infinity rules a class out.
        if not np.isfinite(scores if kind == "regression" else scores.max(axis=1)).all():
            raise NoReport
        if kind == "regression":
            self._of_kind(RegressionScores, width, worst).add(scores, labels, inputs)
        elif width > 1 and kind == "multiclass":
            self._of_kind(OneLabel, width, worst, self._kind.ignored).add(scores, labels, inputs)
        elif width > 1:
            self._of_kind(SeveralLabels, width, worst).add(self._sigmoid(scores), labels, inputs)
        else:
            positive = self._sigmoid(scores)
            both = np.hstack([1 - positive, positive])
            self._of_kind(OneLabel, 2, worst, None).add(both, yes_or_no(labels).ravel() * 1, inputs)

    def _add_tags(self, outputs: Any, labels: Any, inputs: Inputs) -> None:
        kind = self._kind
        if kind.task != "token-classification" or len(kind.classes or ()) != outputs.shape[2]:
            raise NoReport
        tally = self._of_kind(EntityScores, kind.classes, self._worst, kind.ignored)
        tally.add(as_array(outputs), as_array(labels), inputs)

    def _add_masks(self, outputs: Any, labels: Any, inputs: Inputs) -> None:
        kind, axis = self._kind.task, _class_axis(outputs, labels)
        if kind != "segmentation" or not np.isfinite(as_array(outputs.max())).all():
            raise NoReport
        if (classes := outputs.shape[axis]) > 1 and not _is_float(labels):
            masks, labels = as_array(outputs.argmax(axis)), as_array(labels)
        elif classes == 1:
            masks, labels = self._sigmoid(as_array(outputs)).squeeze(axis) > 0.5, as_array(labels)
            if not np.isin(labels, (0, 1)).all():  # an autoencoder
                raise NoReport
        else:
            raise NoReport
        tally = self._of_kind(SegmentationScores, max(classes, 2), self._worst, self._kind.ignored)
        tally.add(masks.astype("int64"), labels, inputs)

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        if self.is_unclear or self._tally is None:
            raise NoReport
        return self._tally.findings(classes)
