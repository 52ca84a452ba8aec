"""COCO's figures, from pycocotools. It is fed picture by picture, and its verdicts are kept."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from .objects import Objects

_SIZES = ("small", "medium", "large")
FIGURES = (
    *("map", "ap50", "ap75", *(f"ap_{size}" for size in _SIZES)),
    *("ar1", "ar10", "ar100", *(f"ar_{size}" for size in _SIZES)),
)
ABSENT = -1  # no object has that size
FOLDS = 20

_OVERLAPS, _AREAS, _LIMITS = 10, 4, (1, 10, 100)
_BITS = 1 << np.arange(_OVERLAPS)
# Of one detection. The last two have, for each size, a bit for each overlap.
_VERDICT = np.dtype(
    [("score", "f4"), ("rank", "u1"), ("fold", "u1"), ("hit", "u2", _AREAS), ("idle", "u2", _AREAS)]
)


def _mean(values: np.ndarray) -> float:
    return float(known.mean()) if (known := values[values != ABSENT]).size else math.nan


def class_scores(evaluation: Any) -> dict[str, float]:
    """From a `COCOeval`: over all overlaps and recalls, for all sizes and the most detections."""
    categories = evaluation.params.catIds if evaluation.params.useCats else ()
    return {
        str(evaluation.cocoGt.cats[each]["name"]): _mean(
            evaluation.eval["precision"][..., at, 0, -1]
        )
        for at, each in enumerate(categories)
    }


def as_rle(segmentation: Any, height: int, width: int) -> dict[str, Any]:
    """From any of the forms that an annotation may have."""
    from pycocotools import mask

    if isinstance(segmentation, list):
        return mask.merge(mask.frPyObjects(segmentation, height, width))
    is_plain = isinstance(segmentation["counts"], list)
    return mask.frPyObjects(segmentation, *segmentation["size"]) if is_plain else segmentation


def as_objects(annotations: Sequence[Any], size: Sequence[int] | None = None) -> Objects:
    """With the picture's height and width, they have masks. Detections may stand in for them."""

    def mask_of(at: int) -> np.ndarray:
        from pycocotools import mask

        assert size
        given = annotations[at].get("segmentation")
        return mask.decode(as_rle(given, *size)) if given else np.zeros(size, "uint8")

    boxes = np.array([each["bbox"] for each in annotations], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    classes = [each["category_id"] for each in annotations]
    crowds = [bool(each.get("iscrowd")) for each in annotations]
    return Objects(boxes, classes, None, crowds, mask_of if size else None)


def _indexed(objects: Sequence[dict[str, Any]], size: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    (coco := COCO()).dataset = {
        "images": [{"id": 0, "height": size[0], "width": size[1]}],
        "categories": [],
        "annotations": [each | {"id": at, "image_id": 0} for at, each in enumerate(objects, 1)],
    }
    coco.createIndex()
    return coco


class CocoScores:
    def __init__(self, kind: str) -> None:
        """`kind` is "bbox" or "segm"."""
        self._kind, self._pictures = kind, 0
        self._verdicts: dict[int, bytearray] = defaultdict(bytearray)  # by class
        self._objects: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((FOLDS, _AREAS), int))

    def add(self, true: Sequence[Any], found: Sequence[Any], size: Sequence[int] = (0, 0)) -> None:
        """One picture's annotations and detections in COCO's form, with their areas."""
        from pycocotools.cocoeval import COCOeval

        fold, self._pictures = self._pictures % FOLDS, self._pictures + 1
        if not (classes := sorted({each["category_id"] for each in (*true, *found)})):
            return
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_indexed(true, size), _indexed(found, size), self._kind)
            evaluation.params.catIds = classes
            evaluation.evaluate()
        for at, index in enumerate(classes):
            by_size = evaluation.evalImgs[at * _AREAS : (at + 1) * _AREAS]
            verdicts = np.zeros(len(scores := by_size[0]["dtScores"]), _VERDICT)
            verdicts["score"], verdicts["rank"], verdicts["fold"] = scores, range(len(scores)), fold
            for field, key in (("hit", "dtMatches"), ("idle", "dtIgnore")):
                verdicts[field] = np.transpose([_BITS @ (each[key] > 0) for each in by_size])
            self._verdicts[index] += verdicts.tobytes()
            self._objects[index][fold] += [(each["gtIgnore"] == 0).sum() for each in by_size]

    def _curves(self, index: int, limit: int, fold: int | None = None) -> dict[str, Any]:
        """One class's precision and recall, with all pictures handed over as one."""
        from pycocotools.cocoeval import COCOeval

        verdicts, objects = np.frombuffer(self._verdicts[index], _VERDICT), self._objects[index]
        verdicts = verdicts[
            (verdicts["rank"] < limit) & ((verdicts["fold"] == fold) | (fold is None))
        ]
        counts = objects.sum(axis=0) if fold is None else objects[fold, :1]
        params = (evaluation := COCOeval(iouType=self._kind)).params
        params.imgIds, params.catIds, params.maxDets = [0], [0], [len(verdicts)]
        params.areaRng = params.areaRng[: len(counts)]
        vars(evaluation)["_paramsEval"] = params
        evaluation.evalImgs = [
            {
                "dtScores": verdicts["score"],
                "dtMatches": verdicts["hit"][:, size] & _BITS[:, None] > 0,
                "dtIgnore": verdicts["idle"][:, size] & _BITS[:, None] > 0,
                "gtIgnore": np.zeros(count, bool),
            }
            for size, count in enumerate(counts)
        ]
        with redirect_stdout(io.StringIO()):
            evaluation.accumulate()
        return evaluation.eval

    def figures(self) -> tuple[dict[str, float], dict[int, float]]:
        """Those that the data has, and each class's AP. Both are empty if it has no object."""
        from pycocotools.cocoeval import COCOeval

        if not (classes := [at for at in sorted(self._objects) if self._objects[at].any()]):
            return {}, {}
        curves = [[self._curves(index, limit) for limit in _LIMITS] for index in classes]
        whole = COCOeval(iouType=self._kind)
        for key in ("precision", "recall"):
            by_class = [np.concatenate([each[key] for each in own], -1) for own in curves]
            whole.eval[key] = np.concatenate(by_class, -3)
        with redirect_stdout(io.StringIO()):
            whole.summarize()
        named = zip(FIGURES, whole.stats.tolist(), strict=True)
        by_index = {
            at: _mean(own[-1]["precision"][..., 0, 0])
            for at, own in zip(classes, curves, strict=True)
        }
        return {name: value for name, value in named if value != ABSENT}, by_index

    def by_fold(self) -> list[float]:
        """The mean AP of each part of the pictures that has an object."""
        held = ([at for at, n in self._objects.items() if n[fold, 0]] for fold in range(FOLDS))
        return [
            float(np.mean([self._curves(at, _LIMITS[-1], fold)["precision"] for at in classes]))
            for fold, classes in enumerate(held)
            if classes
        ]
