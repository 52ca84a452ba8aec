"""Turns an output folder into a run: while it fills, or long after."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...model.exports.files import NoExport
from ...parsing import section
from ...training import Result, Training, imports
from . import output
from .exported_model import description_of, export_of, mapping_in, result_of
from .output import LOG_NAME, OutputFolder
from .train_log import TrainLog, progress_in

ARCHIVE_NAME = "best_accuracy.pdparams.tar"


def _score(value: Any) -> float | None:
    try:
        return float(value)  # it may have been written as text
    except (TypeError, ValueError):
        return None


def has_ended(result: Mapping[str, Any], log: TrainLog) -> bool:
    """PaddleOCR sets the flag only if its last epoch is one of those that it saves."""
    return result.get("done_flag") is not False or (
        log.best_score is not None and log.has_reached_last_epoch
    )


class FolderReader:
    def __init__(
        self, folder: OutputFolder, training: Training, log_copy: Path | None = None
    ) -> None:
        self._folder, self._training, self._log_copy = folder, training, log_copy
        self._has_begun = False
        self.log = TrainLog()

    def _mapping(self, name: Any) -> dict[str, Any]:
        return mapping_in(self._folder, name, self._training.warn)

    def _begin(self, *, expects_model: bool = True) -> None:
        """Called once the log exists, by which time the config has been written in full."""
        if not self._has_begun:
            self._has_begun = True
            settings, log = self._mapping(self._folder.config_name()), self._folder.file(LOG_NAME)
            if log and not settings:
                settings = output.printed_settings(log)
            self._training.begin(settings, expects_model=expects_model)

    def read_log(self, *, to_the_end: bool = False) -> None:
        training = self._training
        if (path := self._folder.file(LOG_NAME)) is None:
            return
        if self._log_copy and self._log_copy.exists():
            path = self._log_copy
        self._begin()
        for reading in self.log.read(path, to_the_end=to_the_end):
            training.begin_epoch(self.log.epoch)
            if reading.kind == "step":
                training.log_step(reading.metrics, reading.position, reading.time)
            elif reading.kind == "epoch":
                scores = {k: v for k, v in reading.metrics.items() if k.startswith("eval_")}
                rest = {k: v for k, v in reading.metrics.items() if k not in scores}
                training.log_epoch(rest, reading.time)
                training.log_eval(scores, time=reading.time)
            else:
                training.log_eval(reading.metrics, time=reading.time)

    def _read_saved_scores(self) -> None:
        """PaddleDetection writes no log of its own."""
        scores = output.saved_scores(self._folder)
        for epoch, score in scores.items():
            self._training.begin_epoch(epoch)
            self._training.log_eval({"eval_map": score})
        self._training.warn(
            f"{self._folder.path} has no {LOG_NAME}, so the run has no "
            f"{'losses' if scores else 'metrics'}. Save what the training printed under that name, "
            "or train with `mlflow-paddle run`."
        )

    def result(self, error: str | None = None) -> Result:
        """Log the files that the ended training left, and return what they say."""
        training, folder = self._training, self._folder
        found = Result(tags={imports.FOLDER: folder.identity()})
        result_name = folder.result_file()
        result = result_of(folder, training.warn)
        best = section(result, "models", "best")
        if error is None and result.get("err_msg") is not None:
            error = f"{result.get('err_type', '')}: {result['err_msg']}".lstrip(": ")
        self._begin(expects_model=bool(result_name or "pdiparams" in best))
        with training.guard("the metrics"):
            self.read_log(to_the_end=error is None)
            if error is None and not folder.file(LOG_NAME):
                self._read_saved_scores()
        if error is None and not has_ended(result, self.log):
            error = "The training did not finish."
        with training.guard("the score"):
            score = _score(
                best.get("score") if self.log.best_score is None else self.log.best_score
            )
            if score is None and error is None:
                score = _score(self._mapping("score.json").get("metric"))
            if score is not None:
                found.summary, found.time = {"best_score": score}, self.log.last_time
        labels = folder.labels(result)
        # Only the time-series trainers make an archive.
        weights = folder.file(ARCHIVE_NAME) or folder.file(best.get("pdparams"))
        if log := folder.file(LOG_NAME):
            with training.guard(LOG_NAME):
                training.log_text(LOG_NAME, progress_in(log))
        reports = map(folder.file, [result_name, "score.json"])
        for path in filter(None, [*reports, labels, weights]):
            with training.guard(path.name):
                training.log_files("", partial(shutil.copy, path))
        found.error = error
        if error is None and training.options.log_models:
            with training.guard("the model"):
                self._add_model(found, result)
        return found

    def _add_model(self, found: Result, result: Mapping[str, Any]) -> None:
        folder, warn = self._folder, self._training.warn
        if export := export_of(folder, result):
            try:
                found.graph, found.description = export.files, description_of(export, folder, warn)
            except NoExport as error:
                warn(f"No model is logged. {error}")
        else:
            warn(
                f"No model is logged: {folder.path} holds no inference model. To add one, export "
                "it into that folder's `inference` with the suite's tools/export_model.py, or "
                "PaddleSeg's tools/export.py, and import the folder again."
            )
