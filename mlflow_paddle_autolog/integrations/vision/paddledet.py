"""PaddleDetection's trainers, which tell their callbacks of each step and each evaluation."""

import importlib
import inspect
import math
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import paddle

from ...training.media import as_csv
from ...upstream import suite_exports
from ..adapter import Function
from ..front_end import FrontEnd
from .suite import Evaluation, SuiteAdapter, progress_metrics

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


def coco_class_scores(coco: Any) -> dict[str, float]:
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
            if value != _ABSENT:
                scores[name if kind == "bbox" else f"{kind}_{name}"] = value
    judged = [trainer.cfg.get("target_metrics"), *_JUDGED_FIRST]
    score = next((results[kind][0] for kind in judged if kind in results), None)
    classes = list(dict.fromkeys(name for column in per_class.values() for name in column))
    rows = [[name, *(column.get(name) for column in per_class.values())] for name in classes]
    table = as_csv(["class", *(_COLUMNS.get(kind, kind) for kind in per_class)], rows)
    return Evaluation(scores, score, {"evaluation/per_class.csv": table} if rows else {})


def _is_entry(value: Any) -> bool:
    """The settings share one dictionary with the registry of classes."""
    return isinstance(value, dict) and hasattr(value, "schema")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if not hasattr(value, "__dict__") or isinstance(value, type):
        return value
    # An object that a tag such as `!CosineDecay` made. The suite reads this form as well.
    # A data set's `transform` is put there by its reader, and is no setting.
    names = [name for name in inspect.signature(type(value)).parameters if name != "transform"]
    # The keypoint data sets keep an argument inside a dictionary.
    held = ChainMap(vars(value), *(each for each in vars(value).values() if type(each) is dict))
    given = {name: _plain(held[name]) for name in names if name in held}
    return {"name": type(value).__name__, **given}


def plain_config(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """All that was set, as data. `model` and `slim` are objects that compression has built."""
    return {
        key: _plain(value)
        for key, value in cfg.items()
        if not _is_entry(value) or value
        if not (key == "slim" or isinstance(value, paddle.nn.Layer))
    }


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _names_in(item)


def config_in_use(cfg: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[str, Any]:
    """`plain` without the parts of other networks, which a base file may have set."""
    unused = {
        name
        for name, value in cfg.items()
        if _is_entry(value) and value.pymodule.__name__.startswith("ppdet.modeling.")
    }
    waiting = list(_names_in([value for name, value in plain.items() if name not in unused]))
    while waiting:
        if (name := waiting.pop()) in unused:
            unused.remove(name)
            waiting += _names_in([cfg[name][key] for key in {*cfg[name], *cfg[name].schema}])
    return {name: value for name, value in plain.items() if name not in unused}


def config_modules(cfg: Mapping[str, Any]) -> list[str]:
    """Those that have registered classes, the user's own among them."""
    found = {value.pymodule.__name__ for value in cfg.values() if _is_entry(value)}
    return sorted(found - {"__main__"})


class PaddleDetAdapter(SuiteAdapter):
    name, suite = "paddledetection", "PaddleDetection"

    def attach(self) -> None:
        trainer = self.subject
        self._trainer, cfg = trainer, trainer.cfg
        self._config = plain_config(cfg)
        self._per_epoch = len(trainer.loader)
        self._interval, self._batch_size = cfg.log_iter, cfg["TrainReader"]["batch_size"]
        self._per_class: dict[str, dict[str, float]] = {}
        self.number_steps(
            trainer.start_epoch * self._per_epoch, cfg.epoch * self._per_epoch, cfg.log_iter
        )
        params = config_in_use(cfg, self._config)
        self.begin(self._config, params, trainer.model, trainer.optimizer)
        self._log_dataset(trainer.dataset, "train")
        callbacks = sys.modules["ppdet.engine.callbacks"]
        # Here, and not as one more callback, an evaluation is heard before its checkpoint.
        self.patch(callbacks.ComposeCallback, "on_step_end", self._step_ended)
        self.patch(callbacks.ComposeCallback, "on_epoch_end", self._epoch_ended)
        for name in {"save_model", "save_semi_model"} & vars(callbacks).keys():
            self.patch(callbacks, name, self.save)
        if "pycocotools" in sys.modules or "COCO" in str(cfg.get("metric")):
            coco = importlib.import_module("pycocotools.cocoeval")
            self.patch(coco.COCOeval, "accumulate", self._accumulate)

    def _log_dataset(self, dataset: Any, context: str) -> None:
        # Only its records, since each of its transforms has a random id.
        self.training.log_dataset(dataset, context, content=getattr(dataset, "roidbs", None))

    def _step_ended(self, original: Function, callbacks: Any, status: Any) -> Any:
        try:
            if status is self._trainer.status and status["mode"] == "train":
                self.advance(status["epoch_id"] * self._per_epoch + status["step_id"] + 1)
                if status["step_id"] % self._interval == 0:
                    self._report(status)
        except Exception as error:
            self.training.reporter.report("PaddleDetection's metrics", error)
        return original(callbacks, status)

    def _report(self, status: Mapping[str, Any]) -> None:
        metrics = {name: meter.median for name, meter in status["training_staus"].meters.items()}
        metrics["lr"] = status["learning_rate"]
        batch, reader = status["batch_time"].avg, status["data_time"].avg
        metrics |= progress_metrics(batch, reader, self._batch_size, self.step / self._per_epoch)
        self.training.log_step(metrics, self.step)

    def _accumulate(self, original: Function, coco: Any, *args: Any) -> Any:
        result = original(coco, *args)
        with self.training.guard("the AP of each class"):
            self._per_class[coco.params.iouType] = coco_class_scores(coco)
        return result

    def _epoch_ended(self, original: Function, callbacks: Any, status: Any) -> Any:
        with self.training.guard("the evaluation"):
            if status is self._trainer.status and status["mode"] == "eval":
                per_class, self._per_class = self._per_class, {}
                is_first = not self.has_evaluated
                self.evaluated(read_scores(self._trainer, per_class))
                if is_first:  # only now has the data set been read
                    self._log_dataset(self._trainer.cfg["EvalDataset"], "eval")
        return original(callbacks, status)

    def export_job(self) -> tuple[Callable[..., None], Any]:
        return suite_exports.paddledet, (self._config, config_modules(self._trainer.cfg))

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        # The exporter takes COCO's names if `TestDataset` was left as it came.
        numbered = getattr(self._trainer.dataset, "cname2cid", None) or {}
        return exported, [str(name) for name in sorted(numbered, key=numbered.__getitem__)]


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # The semi-supervised trainers override `train` and never call the base class's.
    front_end.record_each_class(module, "train", PaddleDetAdapter)
