"""PaddleOCR's `tools.program.train`. We listen where it prints and evaluates.

It takes a `log_writer` too, but then works out the median of every loss at every step.
"""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ...parsing import section
from ...upstream import suite_exports
from ...upstream.callers import nearest_caller
from ..adapter import Function
from ..front_end import FrontEnd
from .suite import Evaluation, SuiteAdapter, progress_metrics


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
            dataset = section(self._config, context.capitalize(), "dataset")
            files = [dataset.get("label_file_list"), dataset.get("data_dir")]
            self.training.log_dataset(given[loader], context, content=files)  # it is shuffled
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
        scores = original(*args, **kwargs)
        with self.training.guard("the evaluation"):
            self.evaluated(Evaluation(dict(scores), float(scores[self._indicator])))
        return scores

    def export_job(self) -> tuple[Callable[..., None], Any]:
        return suite_exports.paddleocr, self._config

    def graph_folder(self, folder: Path) -> Path:
        """Of the networks of a distillation, the one that is judged."""
        networks = section(self._config, "Architecture", "Models")
        judged = section(self._config, "Metric").get("key", "")
        return folder / (judged if judged in networks else next(iter(networks), ""))

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        exported["PostProcess"]["right_to_left"] = getattr(self._decoder, "reverse", False)
        characters = getattr(self._decoder, "character", [])[1:]  # after the blank
        return exported, characters or getattr(self._decoder, "label_list", None)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # Any project may have a module of this name.
    if getattr(getattr(module, "save_model", None), "__module__", "").startswith("ppocr."):
        front_end.record_function(module.train, PaddleOCRAdapter)
