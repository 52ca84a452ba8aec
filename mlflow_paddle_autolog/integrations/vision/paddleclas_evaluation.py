"""PaddleClas's `Engine.eval`, within a training or by itself."""

import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...model.facts import Description, NetworkFacts
from ...parsing import decode, label_names, section
from ...patching import Patch
from ...reports.predictions import Report
from ...training import Result, Training, new_predictions
from ...upstream.callers import nearest_caller
from ..adapter import Function
from ..evaluations import Evaluation, EvaluationAdapter

_FIGURE = re.compile(r"([^\s,:\]]+): +(-?(?:\d[\d.]*(?:e-?\d+)?|nan|inf))")
LOADERS = {
    "train_dataloader": "train",
    "eval_dataloader": "eval",
    "query_dataloader": "eval",
    "gallery_query_dataloader": "eval",
}


def task_of(config: Mapping[str, Any]) -> str:
    given, exported = config["Global"], section(config, "Arch").get("infer_output_key")
    is_classifier = given.get("eval_mode", "classification") == "classification"
    if not is_classifier or exported not in (None, "logits"):
        return "embedding"
    return "multilabel" if given.get("use_multilabel") else "multiclass"


def class_names(config: Mapping[str, Any], folder: Path) -> list[Any] | None:
    after = section(config, "Infer", "PostProcess")
    path = folder / str(after.get("class_id_map_file"))
    text = decode(path.read_bytes()) if path.is_file() else ""
    return label_names(text, after.get("delimiter"))


class EngineListener:
    """Hears one evaluation. That returns one figure, and only prints the others."""

    def __init__(self, training: Training, engine: Any, patches: ExitStack) -> None:
        self._training = training
        self._lines: list[str] = []
        self._report: Report | None = None
        patches.enter_context(Patch(sys.modules["ppcls.utils.logger"], "info", self._hear))
        with training.guard("the evaluation report"):
            self._report = self._watch_predictions(engine, patches)

    def _hear(self, info: Function, text: Any, *rest: Any) -> Any:
        self._lines.extend(str(text).split("[Avg]")[1:])
        return info(text, *rest)

    def _watch_predictions(self, engine: Any, patches: ExitStack) -> Report | None:
        """Its metrics get the outputs of all ranks, without the rows that fill the last batch."""
        given, metrics = engine.config["Global"], getattr(engine, "eval_metric_func", None)
        if given.get("eval_mode", "classification") != "classification" or metrics is None:
            return None
        facts = NetworkFacts(Description(task_of(engine.config)))
        if (report := new_predictions(self._training.options, facts)) is None:
            return None

        def score(original: Function, owner: Any, outputs: Any, labels: Any) -> Any:
            with self._training.guard("the evaluation report"):
                logits = outputs.get("logits") if isinstance(outputs, Mapping) else outputs
                if owner is metrics and hasattr(logits, "shape"):
                    loop = nearest_caller(lambda frame: "batch" in frame.f_code.co_varnames)
                    pictures = {"image": loop.f_locals["batch"][0]} if loop else {}
                    report.add(logits, labels, pictures)
            return original(owner, outputs, labels)

        patches.enter_context(Patch(type(metrics), "__call__", score))
        return report

    def evaluation(self, score: float) -> Evaluation:
        printed = {name: float(number) for name, number in _FIGURE.findall(" ".join(self._lines))}
        scores = {k: score if f"{score:.5f}" == f"{v:.5f}" else v for k, v in printed.items()}
        return Evaluation(scores, score, report=self._report)


class PaddleClasEvaluation(EvaluationAdapter):
    name = "paddleclas"

    def attach(self) -> None:
        config = (engine := self.subject).config
        self.begin(config, config, engine.model, class_names(config, Path.cwd()))
        for name in (name for name, context in LOADERS.items() if context == "eval"):
            self.training.log_dataset(getattr(engine, name, None), "eval")
        self._listener = EngineListener(self.training, engine, self.hooks)

    def result(self) -> Result | None:
        self.evaluation = self._listener.evaluation(float(self.returned))
        return super().result()
