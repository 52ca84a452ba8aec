"""PaddleDetection's trainers, which tell their callbacks of each step and each evaluation."""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from ...upstream import suite_exports
from ..adapter import Function
from ..evaluations import Evaluation
from ..front_end import FrontEnd
from .paddledet_config import config_in_use, config_modules, plain_config
from .paddledet_evaluation import EvaluationListener, PaddleDetEvaluation, log_dataset
from .suite import SuiteAdapter, progress_metrics


class PaddleDetAdapter(SuiteAdapter):
    name, suite = "paddledetection", "PaddleDetection"

    def attach(self) -> None:
        trainer = self.subject
        self._trainer, cfg = trainer, trainer.cfg
        self._config = plain_config(cfg)
        self._per_epoch = len(trainer.loader)
        self._interval, self._batch_size = cfg.log_iter, cfg["TrainReader"]["batch_size"]
        self.number_steps(
            trainer.start_epoch * self._per_epoch, cfg.epoch * self._per_epoch, cfg.log_iter
        )
        params = config_in_use(cfg, self._config)
        self.begin(self._config, params, trainer.model, trainer.optimizer)
        log_dataset(self, trainer.dataset, "train")
        callbacks = sys.modules["ppdet.engine.callbacks"]
        self.patch(callbacks.ComposeCallback, "on_step_end", self._step_ended)
        EvaluationListener(self, self._on_evaluation)
        for name in {"save_model", "save_semi_model"} & vars(callbacks).keys():
            self.patch(callbacks, name, self.save)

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

    def _on_evaluation(self, evaluation: Evaluation) -> None:
        is_first = not self.has_evaluated
        self.evaluated(evaluation)
        if is_first:  # only now has the data set been read
            log_dataset(self, self._trainer.cfg["EvalDataset"], "eval")

    def export_job(self) -> tuple[Callable[..., None], Any]:
        return suite_exports.paddledet, (self._config, config_modules(self._trainer.cfg))

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        # The exporter takes COCO's names if `TestDataset` was left as it came.
        numbered = getattr(self._trainer.dataset, "cname2cid", None) or {}
        return exported, [str(name) for name in sorted(numbered, key=numbered.__getitem__)]


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # The semi-supervised trainers override `train` and never call the base class's.
    front_end.record_each_class(module, "train", PaddleDetAdapter)
    front_end.record_each_class(module, "evaluate", PaddleDetEvaluation)
