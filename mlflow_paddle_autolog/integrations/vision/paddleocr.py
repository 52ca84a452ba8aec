"""PaddleOCR's `tools.program.train`. We listen where it prints and evaluates.

It takes a `log_writer` too, but then works out the median of every loss at every step.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from ...upstream import suite_exports
from ...upstream.callers import nearest_caller
from ..adapter import Function
from ..evaluations import Evaluation
from ..front_end import FrontEnd
from .paddleocr_evaluation import PaddleOCREvaluation, judged_network, log_dataset, watch_samples
from .suite import SuiteAdapter, progress_metrics


class PaddleOCRAdapter(SuiteAdapter):
    name, suite, best_name = "paddleocr", "PaddleOCR", "best_accuracy"

    def attach(self) -> None:
        module, given = sys.modules["tools.program"], self.arguments
        self._config, self._decoder = given["config"], given["post_process_class"]
        self._indicator = given["eval_class"].main_indicator
        settings, earlier = self._config["Global"], given["pre_best_model_dict"]
        self._per_epoch = len(given["train_dataloader"])
        resumed_at = (earlier.get("start_epoch", 1) - 1) * self._per_epoch
        self._module, self._reported_at = module, resumed_at
        self.number_steps(
            resumed_at, settings["epoch_num"] * self._per_epoch, settings.get("print_batch_step")
        )
        self.begin(self._config, self._config, given["model"], given["optimizer"])
        if resumed_at:
            score = earlier.get(self._indicator) or None  # it forgets an accuracy
            self.resume_best(Path(settings["checkpoints"]), Path(settings["save_model_dir"]), score)
        for context, loader in (("train", "train_dataloader"), ("eval", "valid_dataloader")):
            log_dataset(self.training, self._config, given[loader], context)
        self.patch(module, "save_model", self.save)
        self.patch(module, "eval", self._evaluate)
        self.patch(module.TrainingStats, "update", self._count)
        self.patch(module.TrainingStats, "log", self._report)

    def _count(self, original: Function, stats: Any, values: Any) -> Any:
        try:
            if "lr" in values:  # and not the training metrics, which come first
                self._rate = values["lr"]  # what it prints is a median, rounded to six places
                self.advance(self.step + 1)
        except Exception as error:
            self.training.reporter.report("PaddleOCR's steps", error)
        return original(stats, values)

    def _report(self, original: Function, stats: Any, *args: Any, **kwargs: Any) -> Any:
        with self.training.guard("PaddleOCR's metrics"):
            # The loop's sums go back to when it last printed.
            count, self._reported_at = max(self.step - self._reported_at, 1), self.step
            found = {**stats.get(), "lr": self._rate}
            with self.training.guard("the throughput"):
                frame = nearest_caller(lambda each: each.f_globals is vars(self._module))
                loop = frame.f_locals if frame else {}
                names = "train_batch_cost", "train_reader_cost", "total_samples"
                batch, reader, samples = (loop[name] / count for name in names)
                found |= progress_metrics(batch, reader, samples, self.step / self._per_epoch)
            self.training.log_step(found, self.step)
        return original(stats, *args, **kwargs)

    def _evaluate(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        report, metric = None, self.arguments["eval_class"]
        with ExitStack() as patches:
            with self.training.guard("the worst samples"):
                report = watch_samples(self.training, self._config, metric, patches)
            scores = original(*args, **kwargs)
        with self.training.guard("the evaluation"):
            self.evaluated(Evaluation(dict(scores), float(scores[self._indicator]), report=report))
        return scores

    def export_job(self) -> tuple[Callable[..., None], Any]:
        return suite_exports.paddleocr, self._config

    def graph_folder(self, folder: Path) -> Path:
        return folder / judged_network(self._config)

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        exported["PostProcess"]["right_to_left"] = getattr(self._decoder, "reverse", False)
        characters = getattr(self._decoder, "character", [])[1:]  # after the blank
        return exported, characters or getattr(self._decoder, "label_list", None)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # Any project may have a module of this name.
    if getattr(getattr(module, "save_model", None), "__module__", "").startswith("ppocr."):
        front_end.record_function(module.train, PaddleOCRAdapter)
        front_end.record(module, "eval", PaddleOCREvaluation)
