"""PaddleDetection's trainers, which tell their callbacks of each step and each evaluation."""

import importlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from ...internals import suite_exports
from ..adapter import Function
from ..front_end import FrontEnd
from . import paddledet_config, paddledet_scores
from .suite import SuiteAdapter, progress_metrics


class PaddleDetAdapter(SuiteAdapter):
    name, suite = "paddledetection", "PaddleDetection"

    def attach(self) -> None:
        trainer = self.subject
        self._trainer, cfg = trainer, trainer.cfg
        self._config = paddledet_config.as_plain(cfg)
        self._per_epoch = len(trainer.loader)
        self._interval, self._batch_size = cfg.log_iter, cfg["TrainReader"]["batch_size"]
        self._per_class: dict[str, dict[str, float]] = {}
        self.number_steps(
            trainer.start_epoch * self._per_epoch, cfg.epoch * self._per_epoch, cfg.log_iter
        )
        params = paddledet_config.in_use(cfg, self._config)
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
            self._per_class[coco.params.iouType] = paddledet_scores.of_coco_classes(coco)
        return result

    def _epoch_ended(self, original: Function, callbacks: Any, status: Any) -> Any:
        with self.training.guard("the evaluation"):
            if status is self._trainer.status and status["mode"] == "eval":
                per_class, self._per_class = self._per_class, {}
                is_first = not self.has_evaluated
                self.evaluated(paddledet_scores.read(self._trainer, per_class))
                if is_first:  # only now has the data set been read
                    self._log_dataset(self._trainer.cfg["EvalDataset"], "eval")
        return original(callbacks, status)

    def export_job(self) -> tuple[Callable[..., None], Any]:
        return suite_exports.paddledet, (self._config, paddledet_config.modules(self._trainer.cfg))

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        # The exporter takes COCO's names if `TestDataset` was left as it came.
        numbered = getattr(self._trainer.dataset, "cname2cid", None) or {}
        return exported, [str(name) for name in sorted(numbered, key=numbered.__getitem__)]


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # The semi-supervised trainers override `train` and never call the base class's.
    front_end.record_each_class(module, "train", PaddleDetAdapter)
