"""`paddleseg.core.evaluate`, within a training or by itself."""

import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import numpy as np

from ...patching import Patch
from ...reports.findings import as_array
from ...reports.samples import WorstRows
from ...reports.segmentation import PixelTotals
from ...training import Result, Training
from ...upstream.callers import nearest_caller
from ..adapter import Function
from ..evaluations import Evaluation, EvaluationAdapter
from ..front_end import FrontEnd


class AreaListener:
    """Hears one evaluation, where it counts the pixels."""

    def __init__(self, training: Training, patches: ExitStack) -> None:
        self._guard = training.guard
        self._report = PixelTotals(WorstRows(training.options.log_samples))
        with self._guard("the evaluation report"):
            metrics = sys.modules["paddleseg.utils.metrics"]
            patches.enter_context(Patch(metrics, "mean_iou", self._hear_totals))
            if training.options.log_samples:
                patches.enter_context(Patch(metrics, "calculate_area", self._hear_picture))

    def _hear_totals(self, original: Function, /, *areas: Any, **named: Any) -> Any:
        with self._guard("the evaluation report"):
            self._report.totals = np.array([as_array(each).ravel() for each in areas[:3]])
        return original(*areas, **named)

    def _hear_picture(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with self._guard("the worst samples"):
            masks, labels = map(as_array, args[:2])
            # A mask for each class makes no one picture.
            if masks.size == labels.size == masks.shape[-2] * masks.shape[-1]:
                masks, labels = (each.reshape(1, *masks.shape[-2:]) for each in (masks, labels))
                loop = nearest_caller(lambda frame: "eval_dataset" in frame.f_code.co_varnames)
                pictures = {"image": loop.f_locals["data"]["img"]} if loop else {}
                counts = labels != kwargs.get("ignore_index", 255)
                self._report.worst.add(masks, labels, counts, pictures)
        return original(*args, **kwargs)

    def evaluation(self, result: tuple[Any, ...]) -> Evaluation:
        miou, accuracy, class_iou, _, kappa = result[:5]
        scores = {"miou": miou, "acc": accuracy, "kappa": kappa}
        scores |= {f"iou_class_{index}": iou for index, iou in enumerate(class_iou)}
        return Evaluation(scores, miou, report=self._report)


class PaddleSegEvaluation(EvaluationAdapter):
    def attach(self) -> None:
        params = dict(self.arguments)
        network, dataset = params.pop("model"), params.pop("eval_dataset")
        # Only `val.py` knows the files, as its command line has them.
        script = nearest_caller(
            lambda frame: (
                frame.f_code.co_name == "main" and hasattr(frame.f_locals.get("args"), "model_path")
            )
        )
        given = script.f_locals if script else {}
        params |= {"model_path": given["args"].model_path} if script else {}
        config = getattr(given.get("cfg"), "dic", None)
        self.begin(config, params | {"model_class": type(network).__name__}, network)
        self.training.log_dataset(dataset, "eval")
        self._listener = AreaListener(self.training, self.hooks)

    def result(self) -> Result | None:
        self.evaluation = self._listener.evaluation(self.returned)
        return super().result()


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.record_function(module.evaluate, PaddleSegEvaluation)
