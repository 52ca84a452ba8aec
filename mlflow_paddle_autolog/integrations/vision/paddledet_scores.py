"""Reads an evaluation from PaddleDetection's metrics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...internals import suite_exports
from ...training.media import as_csv
from .suite import Evaluation

_SIZES = ("small", "medium", "large")
_COCO = (
    *("map", "ap50", "ap75", *(f"ap_{size}" for size in _SIZES)),
    *("ar1", "ar10", "ar100", *(f"ar_{size}" for size in _SIZES)),
)
_OF_KEYPOINTS = (
    *("map", "ap50", "ap75", "ap_medium", "ap_large"),
    *("ar", "ar50", "ar75", "ar_medium", "ar_large"),
)
_NAMES = {len(names): names for names in (_COCO, _OF_KEYPOINTS, ("map",))}
_ABSENT = -1  # no object has that size
_JUDGED_FIRST = ("pose3d", "bbox", "keypoint", "mask")
_COLUMNS = {"bbox": "ap", "segm": "mask_ap", "keypoints": "keypoint_ap"}


def of_coco_classes(coco: Any) -> dict[str, float]:
    """From a `COCOeval`: over all overlaps and recalls, for all sizes and the most detections."""
    found = {}
    for index, category in enumerate(coco.params.catIds if coco.params.useCats else ()):
        values = coco.eval["precision"][:, :, index, 0, -1]
        name, values = str(coco.cocoGt.cats[category]["name"]), values[values != _ABSENT]
        found[name] = float(values.mean()) if values.size else math.nan
    return found


def _of_voc_classes(tally: Any) -> dict[str, float]:
    """Its own names go wrong after a class that has no objects, so only its order is used."""
    results, found = iter(tally.eval_results), {}
    parts = zip(tally.classes, tally.class_gt_counts, tally.class_score_poss, strict=False)
    for name, objects, detections in parts:
        found[str(name)] = (
            next(results)["ap"] if objects and detections else 0.0 if objects else math.nan
        )
    return found


def read(trainer: Any, per_class: dict[str, Mapping[str, float]] | Any) -> Evaluation:
    """`per_class` has what COCO's evaluations gave, by their kind."""
    results: dict[str, Any] = {}
    for metric in suite_exports.metrics_of(trainer):
        if tally := getattr(metric, "detection_map", None):  # `get_results` would print again
            results["bbox"], per_class["bbox"] = [tally.mAP], _of_voc_classes(tally)
        else:
            results |= metric.get_results() or {}
    results = {kind: np.ravel(values).tolist() for kind, values in results.items()}
    scores = {}
    for kind, values in results.items():
        names = _NAMES.get(len(values)) if kind in _JUDGED_FIRST[1:] else None
        for name, value in zip(names or map(str, range(len(values))), values, strict=True):
            if value != _ABSENT:
                scores[name if kind == "bbox" else f"{kind}_{name}"] = value
    judged = [trainer.cfg.get("target_metrics"), *_JUDGED_FIRST]
    score = next((results[kind][0] for kind in judged if kind in results), None)
    classes = list(dict.fromkeys(name for column in per_class.values() for name in column))
    rows = [[name, *(column.get(name) for column in per_class.values())] for name in classes]
    table = as_csv(["class", *(_COLUMNS.get(kind, kind) for kind in per_class)], rows)
    return Evaluation(scores, score, {"evaluation/per_class.csv": table} if rows else {})
