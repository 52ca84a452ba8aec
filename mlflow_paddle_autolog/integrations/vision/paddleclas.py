"""PaddleClas's `Engine.train`, which has no hooks: we listen where it reports its progress."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from ...model.exports import picture_steps
from ...model.exports.settings import label_names
from ...model.facts import Description, NetworkFacts
from ...parsing import decode, section
from ...patching import Patch
from ...reports.predictions import Report
from ...training import Result, new_predictions
from ...upstream import suite_exports
from ...upstream.callers import nearest_caller
from ..adapter import Function
from ..front_end import FrontEnd
from .suite import Evaluation, SuiteAdapter, progress_metrics

_FIGURE = re.compile(r"([^\s,:\]]+): +(-?(?:\d[\d.]*(?:e-?\d+)?|nan|inf))")
# What follows the network in an `inference.yml`.
_STEPS = {
    "multiclass": "Topk",
    "multilabel": "MultiLabelThreshOutput",
    "embedding": "NormalizeFeatures",
}
_LOADERS = {
    "train_dataloader": "train",
    "eval_dataloader": "eval",
    "query_dataloader": "eval",
    "gallery_query_dataloader": "eval",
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
        for name, context in _LOADERS.items():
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
        """It returns one figure. The others are only in the line that it prints."""
        lines: list[str] = []

        def hear(info: Function, text: Any, *rest: Any) -> Any:
            lines.extend(str(text).split("[Avg]")[1:])
            return info(text, *rest)

        report = None
        with ExitStack() as patches:
            patches.enter_context(Patch(sys.modules["ppcls.utils.logger"], "info", hear))
            with self.training.guard("the evaluation report"):
                report = self._watch_predictions(engine, patches)
            score = original(engine, *args, **kwargs)
        if engine is self._engine:
            with self.training.guard("the evaluation"):
                self._on_evaluation(" ".join(lines), float(score), report)
        return score

    def _kind(self) -> str:
        given = self._config["Global"]
        exported = section(self._config, "Arch").get("infer_output_key")
        is_classifier = given.get("eval_mode", "classification") == "classification"
        if not is_classifier or exported not in (None, "logits"):
            return "embedding"
        return "multilabel" if given.get("use_multilabel") else "multiclass"

    def _watch_predictions(self, engine: Any, patches: ExitStack) -> Report | None:
        """Its metrics get the outputs of all ranks, without the rows that fill the last batch."""
        given, metrics = engine.config["Global"], getattr(engine, "eval_metric_func", None)
        if given.get("eval_mode", "classification") != "classification" or metrics is None:
            return None
        facts = NetworkFacts(Description(self._kind()))
        if (report := new_predictions(self.training.options, facts)) is None:
            return None

        def score(original: Function, owner: Any, outputs: Any, labels: Any) -> Any:
            with self.training.guard("the evaluation report"):
                logits = outputs.get("logits") if isinstance(outputs, Mapping) else outputs
                if owner is metrics and hasattr(logits, "shape"):
                    loop = nearest_caller(lambda frame: "batch" in frame.f_code.co_varnames)
                    pictures = {"image": loop.f_locals["batch"][0]} if loop else {}
                    report.add(logits, labels, pictures)
            return original(owner, outputs, labels)

        patches.enter_context(Patch(type(metrics), "__call__", score))
        return report

    def _on_evaluation(self, line: str, score: float, report: Report | None) -> None:
        printed = {name: float(number) for name, number in _FIGURE.findall(line)}
        scores = {k: score if f"{score:.5f}" == f"{v:.5f}" else v for k, v in printed.items()}
        engine = self._engine
        if not getattr(engine, "ema", False):
            self.evaluated(Evaluation(scores, score, report=report))
        elif engine.model is not engine.model_ema.module:
            self._plain_score = score
            self.training.log_eval({f"eval_{k}": v for k, v in scores.items()}, whose="other")
        else:
            # It saves the average as the best weights, even if the others made the best score.
            higher = max(score, self._plain_score or score)
            if higher > score:
                self._average_is_worse[self.step] = f"{score:g}, against {higher:g}"
            self.evaluated(
                Evaluation({f"ema_{k}": v for k, v in scores.items()}, higher, report=report)
            )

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
        step = _STEPS[self._kind()]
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
        after = section(self._config, "Infer", "PostProcess")
        path = self.folder / str(after.get("class_id_map_file"))
        text = decode(path.read_bytes()) if path.is_file() else ""
        return label_names(text, after.get("delimiter"))


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.record(module.Engine, "train", PaddleClasAdapter)
