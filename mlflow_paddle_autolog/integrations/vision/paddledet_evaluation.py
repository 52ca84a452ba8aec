"""PaddleDetection's evaluations, within a training or by themselves."""

import importlib
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...reports import coco
from ...training.media import as_csv
from ...upstream import suite_exports
from ..adapter import Adapter, Function
from ..evaluations import Evaluation, EvaluationAdapter
from .paddledet_config import config_in_use, plain_config
from .paddledet_samples import DetectionSamples

_OF_KEYPOINTS = (
    *("map", "ap50", "ap75", "ap_medium", "ap_large"),
    *("ar", "ar50", "ar75", "ar_medium", "ar_large"),
)
_NAMES = {len(names): names for names in (coco.FIGURES, _OF_KEYPOINTS, ("map",))}
_JUDGED_FIRST = ("pose3d", "bbox", "keypoint", "mask")
_COLUMNS = {"bbox": "ap", "segm": "mask_ap", "keypoints": "keypoint_ap"}


def _of_voc_classes(tally: Any) -> dict[str, float]:
    """Its own names go wrong after a class that has no objects, so only its order is used."""
    results, found = iter(tally.eval_results), {}
    parts = zip(tally.classes, tally.class_gt_counts, tally.class_score_poss, strict=False)
    for name, objects, detections in parts:
        found[str(name)] = (
            next(results)["ap"] if objects and detections else 0.0 if objects else math.nan
        )
    return found


def read_scores(trainer: Any, per_class: dict[str, Mapping[str, float]] | Any) -> Evaluation:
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
            if value != coco.ABSENT:
                scores[name if kind == "bbox" else f"{kind}_{name}"] = value
    judged = [trainer.cfg.get("target_metrics"), *_JUDGED_FIRST]
    score = next((results[kind][0] for kind in judged if kind in results), None)
    classes = list(dict.fromkeys(name for column in per_class.values() for name in column))
    rows = [[name, *(column.get(name) for column in per_class.values())] for name in classes]
    table = as_csv(["class", *(_COLUMNS.get(kind, kind) for kind in per_class)], rows)
    return Evaluation(scores, score, {"evaluation/per_class.csv": table} if rows else {})


def log_dataset(adapter: Adapter, dataset: Any, context: str) -> None:
    # Only its records, since each of its transforms has a random id.
    adapter.training.log_dataset(dataset, context, content=getattr(dataset, "roidbs", None))


class EvaluationListener:
    """Hands over each evaluation of the adapter's trainer when it has ended."""

    def __init__(self, adapter: Adapter, take: Callable[[Evaluation], None]) -> None:
        self._trainer, self._training, self._take = adapter.subject, adapter.training, take
        self._per_class: dict[str, dict[str, float]] = {}
        self._samples: DetectionSamples | None = None
        composed = sys.modules["ppdet.engine.callbacks"].ComposeCallback
        # Here, and not as one more callback, an evaluation is heard before its checkpoint.
        adapter.patch(composed, "on_epoch_end", self._epoch_ended)
        if self._training.options.log_samples:
            adapter.patch(composed, "on_step_end", self._step_ended)
        if "pycocotools" in sys.modules or "COCO" in str(self._trainer.cfg.get("metric")):
            library = importlib.import_module("pycocotools.cocoeval")
            adapter.patch(library.COCOeval, "accumulate", self._accumulate)

    def _is_evaluating(self, status: Any) -> bool:
        return status is self._trainer.status and status["mode"] == "eval"

    def _step_ended(self, original: Function, callbacks: Any, status: Any) -> Any:
        with self._training.guard("the worst samples"):
            if self._is_evaluating(status):
                self._samples = self._samples or DetectionSamples(
                    self._training.options.log_samples
                )
                self._samples.add_callers_batch()
        return original(callbacks, status)

    def _accumulate(self, original: Function, evaluation: Any, *args: Any) -> Any:
        result = original(evaluation, *args)
        with self._training.guard("the AP of each class"):
            self._per_class[evaluation.params.iouType] = coco.class_scores(evaluation)
        return result

    def _epoch_ended(self, original: Function, callbacks: Any, status: Any) -> Any:
        with self._training.guard("the evaluation"):
            if self._is_evaluating(status):
                per_class, self._per_class = self._per_class, {}
                samples, self._samples = self._samples, None
                evaluation = read_scores(self._trainer, per_class)
                evaluation.report = samples.report if samples else None
                self._take(evaluation)
        return original(callbacks, status)


class PaddleDetEvaluation(EvaluationAdapter):
    name = "paddledetection"

    def attach(self) -> None:
        config = plain_config((trainer := self.subject).cfg)
        self.begin(config, config_in_use(trainer.cfg, config), trainer.model)
        log_dataset(self, trainer.dataset, "eval")
        EvaluationListener(self, self._take)

    def _take(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
