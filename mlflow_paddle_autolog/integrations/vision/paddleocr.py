"""PaddleOCR's `tools.program.train`, which takes a writer for its metrics."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ...internals import suite_exports
from ...options import Options
from ..front_end import FrontEnd
from .session import Evaluation, Session, progress_metrics
from .settings_file import section


class _Writer:
    """Takes the place of the loop's `log_writer`, and passes every call on to the suite's own."""

    def __init__(self, session: "_Session", own: Any) -> None:
        self._session, self._own = session, own

    def log_metrics(self, metrics: Any, prefix: str | None = None, step: Any = None) -> None:
        try:
            if prefix == "TRAIN":
                self._session.on_step(metrics, step, lambda: sys._getframe(3).f_locals)
            elif prefix == "EVAL":
                self._session.on_evaluation(metrics)
        except Exception as error:
            self._session.training.report_fault("PaddleOCR's metrics", error)
        if self._own is not None:
            self._own.log_metrics(metrics=metrics, prefix=prefix, step=step)

    def __getattr__(self, name: str) -> Any:
        return (lambda *_, **__: None) if self._own is None else getattr(self._own, name)


class _Session(Session):
    suite, best_name = "PaddleOCR", "best_accuracy"

    def listen(self, *subjects: Any) -> None:
        module, given = subjects
        self._config, self._decoder = given["config"], given["post_process_class"]
        self._indicator = given["eval_class"].main_indicator
        settings, earlier = self._config["Global"], given["pre_best_model_dict"]
        self._interval = settings["print_batch_step"]
        self._per_epoch = len(given["train_dataloader"])
        resumed_at = (earlier.get("start_epoch", 1) - 1) * self._per_epoch
        # When it resumes, the loop counts from 0 again.
        self._offset = resumed_at - earlier.get("global_step", 0)
        self._reported_at = resumed_at
        self.number_steps(resumed_at, settings["epoch_num"] * self._per_epoch)
        if resumed_at:
            score = earlier.get(self._indicator) or None  # it forgets an accuracy
            self.resume_best(Path(settings["save_model_dir"]), score)
        self.begin(self._config, self._config, given["model"], given["optimizer"])
        for context, loader in (("train", "train_dataloader"), ("eval", "valid_dataloader")):
            dataset = section(self._config, context.capitalize(), "dataset")
            files = [dataset.get("label_file_list"), dataset.get("data_dir")]
            self.training.log_dataset(given[loader], context, content=files)  # it is shuffled
        self.patch(module, "save_model", self.save)
        given["log_writer"] = _Writer(self, given.get("log_writer"))

    def on_step(
        self, metrics: Mapping[str, Any], number: int, read_loop: Callable[[], Mapping[str, Any]]
    ) -> None:
        self.advance(step := self._offset + number)
        if number % self._interval and step % self._per_epoch:
            return
        # The loop prints at these steps, and its sums go back to the last of them.
        count, self._reported_at = max(step - self._reported_at, 1), step
        loop, found = read_loop(), dict(metrics)
        with self.training.guard("the throughput"):
            found["lr"] = loop["lr"]  # the writer's is a median, rounded to six places
            sums = (loop[n] for n in ("train_batch_cost", "train_reader_cost", "total_samples"))
            batch_cost, reader_cost, samples = (total / count for total in sums)
            found |= progress_metrics(batch_cost, reader_cost, samples, step / self._per_epoch)
        self.training.report(found, step)

    def on_evaluation(self, metrics: Mapping[str, Any]) -> None:
        if self._indicator in metrics:  # and not the best so far, which follows
            self.evaluated(Evaluation(dict(metrics), float(metrics[self._indicator])))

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
    if not getattr(getattr(module, "save_model", None), "__module__", "").startswith("ppocr."):
        return

    def train(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        return _Session.run(options, lambda: original(**given), module, given)

    front_end.patch_function(module.train, train)
