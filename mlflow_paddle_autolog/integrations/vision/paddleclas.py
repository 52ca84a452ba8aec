"""PaddleClas's `Engine.train`, which has no hooks: we listen where it reports its progress."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ...model.exports import picture_steps
from ...parsing import section
from ...training import Result
from ...upstream import suite_exports
from ..adapter import Function
from ..evaluations import Evaluation
from ..front_end import FrontEnd
from .paddleclas_evaluation import (
    LOADERS,
    EngineListener,
    PaddleClasEvaluation,
    class_names,
    task_of,
)
from .suite import SuiteAdapter, progress_metrics

# What follows the network in an `inference.yml`.
_STEPS = {
    "multiclass": "Topk",
    "multilabel": "MultiLabelThreshOutput",
    "embedding": "NormalizeFeatures",
}


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


class PaddleClasAdapter(SuiteAdapter):
    name, suite = "paddleclas", "PaddleClas"

    def attach(self) -> None:
        engine = self.subject
        self._engine, self._config = engine, engine.config
        self._resumed_at: int | None = None
        self._plain_score: float | None = None  # of the weights beside a moving average
        self._average_is_worse: dict[int, str] = {}  # by step
        self.begin(engine.config, engine.config, engine.model, _as_list(engine.optimizer)[0])
        for name, context in LOADERS.items():
            self.training.log_dataset(getattr(engine, name, None), context)
        self.patch(sys.modules["ppcls.utils.save_load"], "save_model", self.save)
        self.patch(type(engine), "eval", self._evaluate)
        # Each kind of loop has imported the function by name.
        loops = [m for n, m in list(sys.modules.items()) if n.startswith("ppcls.engine.train.")]
        for loop in (loop for loop in loops if hasattr(loop, "log_info")):
            self.patch(loop, "log_info", self._report)
        self.patch(engine, "train_epoch_func", self._train_epoch)

    @property
    def _per_epoch(self) -> int:
        return getattr(self._engine, "iter_per_epoch", None) or self._engine.max_iter

    def _catch_up(self) -> None:
        """The engine counts from 0 again when it resumes."""
        self.advance((self._resumed_at or 0) + self._engine.global_step)

    def _train_epoch(self, original: Function, engine: Any, epoch: int, *rest: Any) -> Any:
        with self.training.guard("the steps"):
            if self._resumed_at is None:
                self._resumed_at = (epoch - 1) * self._per_epoch
                total = self._config["Global"]["epochs"] * self._per_epoch
                self.number_steps(
                    self._resumed_at, total, self._config["Global"].get("print_batch_step")
                )
                if self._resumed_at:
                    given = self._config["Global"]
                    output = Path(given["output_dir"])
                    self.resume_best(Path(given["checkpoints"]), output, None)
        result = original(engine, epoch, *rest)
        with self.training.guard("the steps"):
            self._catch_up()
        return result

    def _report(self, original: Function, engine: Any, size: int, *rest: Any) -> Any:
        # First, since the suite resets its timers once it has printed them.
        with self.training.guard("PaddleClas's metrics"):
            self._catch_up()
            metrics = {name: meter.avg for name, meter in engine.output_info.items()}
            for index, optimizer in enumerate(_as_list(engine.optimizer)):
                metrics[f"lr_{index}" if index else "lr"] = optimizer.get_lr()
            batch, reader = (engine.time_info[name].avg for name in ("batch_cost", "reader_cost"))
            metrics |= progress_metrics(batch, reader, size, self.step / self._per_epoch)
            self.training.log_step(metrics, self.step)
        return original(engine, size, *rest)

    def _evaluate(self, original: Function, engine: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as patches:
            listener = EngineListener(self.training, engine, patches)
            score = original(engine, *args, **kwargs)
        if engine is self._engine:
            with self.training.guard("the evaluation"):
                self._on_evaluation(listener.evaluation(float(score)), float(score))
        return score

    def _on_evaluation(self, evaluation: Evaluation, score: float) -> None:
        engine = self._engine
        if not getattr(engine, "ema", False):
            self.evaluated(evaluation)
        elif engine.model is not engine.model_ema.module:
            self._plain_score = score
            self.training.log_eval(evaluation.named(), whose="other")
        else:
            # It saves the average as the best weights, even if the others made the best score.
            higher = max(score, self._plain_score or score)
            if higher > score:
                self._average_is_worse[self.step] = f"{score:g}, against {higher:g}"
            scores = {f"ema_{k}": v for k, v in evaluation.scores.items()}
            self.evaluated(replace(evaluation, scores=scores, score=higher))

    def result(self) -> Result | None:
        if self.best and (scores := self._average_is_worse.get(self.best.step)):
            self.training.warn(
                f"PaddleClas's best weights are the EMA ones, which scored {scores} for the plain "
                "ones. A short training needs a lower EMA.decay."
            )
        return super().result()

    def _settings(self) -> dict[str, Any]:
        """As `inference.yml` has them, which not every version writes."""
        evaluation = section(self._config, "DataLoader", "Eval")
        dataset = section(evaluation, "dataset") or section(evaluation, "Query", "dataset")
        steps = dataset.get("transform_ops") or section(self._config, "Infer").get("transforms")
        after = section(self._config, "Infer", "PostProcess")
        step = _STEPS[task_of(self._config)]
        is_own = "name" in after and step != _STEPS["embedding"]
        named = {after.get("func", after["name"]): after} if is_own else {step: {}}
        return {"PreProcess": {"transform_ops": steps}, "PostProcess": named}

    def export_job(self) -> tuple[Callable[..., None], Any]:
        config = suite_exports.as_dict(self._config)
        # Nothing in training reads `image_shape`, so it is often left as it was.
        for step in picture_steps.images_of(self._settings()).get("steps", ()):
            if "size" in step:
                config["Global"]["image_shape"] = [3, *step["size"]]
        return suite_exports.paddleclas, config

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        return self._settings(), self.class_names()

    def class_names(self) -> list[Any] | None:
        return class_names(self._config, self.folder)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.record(module.Engine, "train", PaddleClasAdapter)
    front_end.record(module.Engine, "eval", PaddleClasEvaluation)
