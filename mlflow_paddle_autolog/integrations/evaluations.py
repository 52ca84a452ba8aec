"""What the adapters of the suites' evaluation scripts have in common."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..model.facts import Description
from ..options import DEFAULT_MONITOR, FLAGS_VARIABLE, Options
from ..reports.predictions import Report
from ..serving.graphs import Graph
from ..training import Result, Training
from .adapter import Adapter, Arguments

_WITHOUT_TRAINING = {
    **dict.fromkeys(["log_models", "checkpoint", "log_gradients"], False),
    "checkpoint_monitor": DEFAULT_MONITOR,
    "model_weights": "last",
}


@dataclass
class Evaluation:
    scores: Mapping[str, Any]  # without the prefix `eval_`
    score: float | None  # the one that the suite judges by
    tables: Mapping[str, str] = field(default_factory=dict)  # artifacts, if it is the best
    report: Report | None = None

    def named(self) -> dict[str, Any]:
        return {f"eval_{name}": value for name, value in self.scores.items()}


class EvaluationAdapter(Adapter):
    """Records an evaluation under `mlflow-paddle run`, in a process that has not trained."""

    trains = False

    def __init__(self, training: Training, arguments: Arguments) -> None:
        super().__init__(training, arguments)
        self.evaluation: Evaluation | None = None

    @classmethod
    def options_for(cls, options: Options, arguments: Arguments) -> Options:
        is_wanted = FLAGS_VARIABLE in os.environ and not Adapter.has_trained
        return options.updated(_WITHOUT_TRAINING if is_wanted else {"disable": True})

    def begin(self, config: object, params: object, network: object, classes: Any = None) -> None:
        self.training.begin(
            params, network, config=config, expects_model=False, saves_checkpoints=False
        )
        self.training.describe(Description(graph=Graph(classes=classes)))

    def result(self) -> Result | None:
        if (evaluation := self.evaluation) is None:
            return None
        self.training.log_sole_eval(evaluation.named(), evaluation.report)
        for path, text in evaluation.tables.items():
            self.training.log_text(path, text)
        return Result(0, has_model=False)
