"""PaddleOCR's `tools.program.eval`, within a training or by itself."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ...parsing import section
from ...patching import Patch
from ...reports.pictures import as_pixels
from ...reports.samples import SamplesOnly, WorstRows
from ...reports.text_lines import LineScores
from ...reports.text_regions import Region, RegionScores
from ...training import Result, Training
from ...upstream.callers import nearest_caller
from ..adapter import Function
from ..evaluations import Evaluation, EvaluationAdapter


def judged_network(config: Mapping[str, Any]) -> str:
    """Of those of a distillation. Otherwise the name is empty."""
    networks = section(config, "Architecture", "Models")
    judged = section(config, "Metric").get("key", "")
    return judged if judged in networks else next(iter(networks), "")


def log_dataset(training: Training, config: Mapping[str, Any], loader: Any, context: str) -> None:
    dataset = section(config, context.capitalize(), "dataset")
    files = [dataset.get("label_file_list"), dataset.get("data_dir")]
    training.log_dataset(loader, context, content=files)  # it is shuffled


class _Samples(SamplesOnly):
    """Takes what the suite's metric is given, if that is lines or regions."""

    def __init__(self, config: Mapping[str, Any], limit: int) -> None:
        super().__init__(None)
        self._worst, self._judged = WorstRows(limit), judged_network(config)
        steps = section(config, "Eval", "dataset").get("transforms") or ()
        is_rgb = any(section(step, "DecodeImage").get("img_mode") == "RGB" for step in steps)
        self._order = 1 if is_rgb else -1

    def _pixels(self, picture: np.ndarray) -> np.ndarray:
        pixels = as_pixels(picture)
        return pixels[..., :: self._order] if pixels.ndim == 3 else pixels

    def _canvas(self, picture: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, Any]:
        return self._pixels(picture), shape[:2].tolist()

    def add(self, result: Any, batch: Any) -> None:
        result = result.get(self._judged) if isinstance(result, Mapping) else result
        if not isinstance(result, (list, tuple)) or not len(result):
            return
        if isinstance(result[0], Mapping) and "points" in result[0] and len(batch) == 4:
            self.tally = self.tally or RegionScores(self._worst)
            for found, picture, shape, polygons, ignored in zip(result, *batch, strict=True):
                true = [Region(p, "", bool(i)) for p, i in zip(polygons, ignored, strict=True)]
                canvas = partial(self._canvas, picture, shape)
                self.tally.add(true, list(map(Region, found["points"])), canvas)
        elif len(result) == 2 and all(_are_texts(side) for side in result):
            self.tally = self.tally or LineScores(self._worst)
            found, true = ([row[0] for row in side] for side in result)
            self.tally.add(found, true, {"image": list(map(self._pixels, batch[0]))})


def _are_texts(rows: Any) -> bool:
    is_list = isinstance(rows, list) and rows and isinstance(rows[0], (tuple, list))
    return bool(is_list and isinstance(rows[0][0], str))


def watch_samples(
    training: Training, config: Mapping[str, Any], metric: Any, patches: ExitStack
) -> SamplesOnly | None:
    if not (limit := training.options.log_samples):
        return None
    report = _Samples(config, limit)

    def score(original: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if owner is metric and len(args) > 1:
            with training.guard("the worst samples"):
                report.add(*args[:2])
        return original(owner, *args, **kwargs)

    patches.enter_context(Patch(type(metric), "__call__", score))
    return report


class PaddleOCREvaluation(EvaluationAdapter):
    name = "paddleocr"

    def attach(self) -> None:
        # The function is not given the config. The script has it as a global.
        script = nearest_caller(
            lambda frame: bool(section(frame.f_globals.get("config"), "Global"))
        )
        config, given = script.f_globals["config"] if script else {}, self.arguments
        self.begin(config or None, config, given["model"])
        log_dataset(self.training, config, given["valid_dataloader"], "eval")
        self._report = watch_samples(self.training, config, given["eval_class"], self.hooks)

    def result(self) -> Result | None:
        self.evaluation = Evaluation(dict(self.returned), None, report=self._report)
        return super().result()
