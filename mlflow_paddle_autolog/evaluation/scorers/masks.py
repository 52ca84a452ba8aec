"""A segmenter, with one class for each pixel or with several."""

import io
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from ...reports.findings import Findings, NoReport, ratio
from ...reports.segmentation import PixelTotals, SegmentationScores
from ...serving import pictures
from ...serving.errors import refuse
from ...serving.tasks.base import is_channels_last
from ..data.examples import BadExample, Example, naming
from .base import USUAL_LABELS, Scorer

_IGNORED = 255  # as in PaddleSeg


def _ids(label: Any) -> np.ndarray:
    """A picture's values as they are stored: a palette's colours mean nothing."""
    try:
        with pictures.as_bad_picture(label, Image.MAX_IMAGE_PIXELS or 0):
            if isinstance(label, pictures.ENCODED):
                label = Image.open(io.BytesIO(pictures.bytes_of(label)), formats=pictures.FORMATS)
            ids = np.asarray(label)
    except pictures.BadPicture as error:
        raise BadExample(f"its mask {error}") from None
    if isinstance(label, Image.Image) and ids.ndim == 3:
        if (
            label.mode not in ("LA", "RGB", "RGBA")
            or np.ptp(ids[..., : 3 - 2 * (label.mode == "LA")], axis=2).any()
        ):
            raise BadExample("its mask has colours. It needs each pixel's class as its value")
        ids = ids[..., 0]
    if ids.dtype.kind not in "biuf" or (ids.dtype.kind == "f" and (ids % 1 != 0).any()):
        raise BadExample("its mask does not hold the numbers of classes")
    return ids.astype("int32")


def _check_size(ids: np.ndarray, mask: np.ndarray) -> None:
    if [n for n in ids.shape if n != 1] != [n for n in mask.shape if n != 1]:
        raise BadExample(f"its mask has the shape {ids.shape}, and the model's {mask.shape}")


class Masks(Scorer):
    tasks: ClassVar[tuple[str, ...]] = ("segmentation",)
    params, main, class_score = {"output": "labels", "mask_format": "array"}, "miou", "iou"
    label_names, label_is_file = (["mask"], ["mask_path"], ["annotation"], *USUAL_LABELS), True
    pixels = 0  # that have counted

    def begin(self) -> None:
        graph = self.model.graph
        shape, has_scores = graph.scores["shape"] or [], "float" in str(graph.scores["dtype"])
        width = shape[3 if is_channels_last(graph) else 1] if has_scores and shape[3:] else -1
        # An export that gives each pixel's class does not tell how many there are.
        self._known = max(len(self.classes.names), max(width, 2) if width > 0 else 0)
        self._count = self._known or _IGNORED
        self._ignored = _IGNORED if self._count <= _IGNORED else None
        self._tally = SegmentationScores(self._count, self.worst, self._ignored)
        self._has_ignored = False

    def _in_own_order(self, ids: np.ndarray) -> np.ndarray:
        """A negative one does not count."""
        is_renamed = self.data.classes and self.classes.names
        if (highest := ids.max()) >= (
            count := len(self.data.classes or ()) if is_renamed else self._count
        ):
            raise BadExample(f"its mask has the class {highest}, of {count} from 0")
        places = np.full(max(highest, 0) + 2, -1)
        for each in np.flatnonzero(np.bincount(ids[ids >= 0])).tolist():
            places[each] = self.classes.position(each)
        return places[ids.clip(-1)]

    def obstacle(self, other: Any) -> str | None:
        is_alike = self.pixels == other.pixels
        return None if is_alike else "their transforms crop away different pixels"

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        for example, truth, mask in zip(examples, truths, answers, strict=True):
            with naming(example.place):
                _check_size(ids := _ids(truth), mask)
                is_ignored = ids == self._ignored
                ids = self._in_own_order(np.where(is_ignored, -1, ids))
            self._has_ignored |= bool(is_ignored.any())
            before = np.array(self._tally.confusion.totals())
            mask = self.classes.placed(mask.clip(max=self._count - 1))[None]
            # What the transform crops away is not judged, as in training.
            ids = np.where(mask < 0, -1, ids.reshape(mask.shape))
            self._tally.add(mask, ids, self.shown([example]))
            self.count_pixels(*np.array(self._tally.confusion.totals()) - before)

    def count_pixels(self, hits: Any, predicted: Any, support: Any) -> None:
        self.pixels += support.sum()
        self.count(np.column_stack([hits, predicted + support - hits]).ravel())

    def score_of(self, sums: np.ndarray) -> np.ndarray:
        hits, union = sums[:, ::2], sums[:, 1::2]
        return ratio(ratio(hits, union).sum(axis=1), (union > 0).sum(axis=1))

    def findings(self) -> Findings:
        confusion = self._tally.confusion
        _, predicted, support = confusion.totals()
        if self._has_ignored and not support[1:].any():
            raise refuse(
                "The masks hold only 0 and 255, and 255 marks the pixels that do not count. Store "
                "the second class as 1."
            )
        if not support.any():
            raise NoReport
        count = self._known or int(np.flatnonzero(predicted + support).max()) + 1
        confusion.counts = confusion.counts[:count, :count]
        found = self._tally.findings(self.classes.names or self.data.classes)
        accuracy, shares = found.metrics["accuracy"], np.divide([predicted, support], support.sum())
        chance = float(shares.prod(axis=0).sum())
        found.metrics |= {"acc": accuracy, "kappa": (accuracy - chance) / (1 - chance or np.nan)}
        if np.isnan(iou := np.array(found.tables["per_class.csv"]["iou"])).any():
            found.metrics["miou_all_classes"] = float(np.nan_to_num(iou).mean())
        return found


class SeveralMasks(Masks):
    tasks = ("multilabel-segmentation",)

    def begin(self) -> None:
        self._totals = PixelTotals(self.worst)

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        for example, truth, own in zip(examples, truths, answers, strict=True):
            masks = np.zeros((max(len(own), len(self.classes.names)), *own.shape[1:]), own.dtype)
            masks[self.classes.placed(range(len(own)))] = own
            with naming(example.place):
                ids, (_, height, width) = _ids(truth), own.shape
                if ids.ndim == 2 and ids.shape[0] == height and not ids.shape[1] % width:
                    ids = ids.reshape(height, -1, width).swapaxes(0, 1)  # PaddleSeg's, side by side
                ids = ids.reshape(-1, *np.atleast_2d(ids).shape[-2:])
                places = list(map(self.classes.position, range(len(ids))))
                is_whole = self.classes.names or len(ids) == len(own)
                _check_size(*((ids[0], own[0]) if is_whole else (ids, own)))
                if len(ids) < len(self.data.classes or self.leader.graph.classes or ()):
                    raise BadExample(f"it has only {len(ids)} masks, and needs one for each class")
                given, ids = ids, np.zeros(masks.shape, ids.dtype)
                ids[places] = given
                if not np.isin(ids, (0, 1, _IGNORED)).all():
                    raise BadExample("its masks need 1 inside of a class, and 0 outside")
            counts = (ids != _IGNORED) & (masks >= 0)
            has, gets = (ids == 1) & counts, (masks == 1) & counts
            totals = np.sum([has & gets, gets, has], axis=(2, 3))
            self._totals.totals = self._totals.totals + totals
            self.count_pixels(*totals)
            # A sample shows each pixel's last class.
            shown = [
                (x * np.arange(1, len(x) + 1)[:, None, None]).max(0)[None] for x in (gets, has)
            ]
            self._totals.worst.add(shown[0], shown[1], counts.any(0)[None], self.shown([example]))

    def findings(self) -> Findings:
        return self._totals.findings(self.classes.names)
