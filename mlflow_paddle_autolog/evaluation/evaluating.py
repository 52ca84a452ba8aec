"""`evaluate`."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import pandas as pd
from mlflow.models import EvaluationResult

from ..options import Options
from ..serving.errors import refuse
from . import scoring
from .comparison import compare
from .run_log import run_for
from .served import ServedModel, served


class PaddleEvaluationResult(EvaluationResult):
    main_score: str  # its key in `metrics`
    summary: str  # in a sentence or two
    baseline: "PaddleEvaluationResult | None" = None
    comparison: pd.DataFrame | None = None


def _result(scored: scoring.Scored, artifacts: Any, run_id: str) -> PaddleEvaluationResult:
    metrics = {k: v for k, v in scored.findings.metrics.items() if math.isfinite(v)}
    result = PaddleEvaluationResult(metrics, artifacts, run_id)
    result.main_score = scored.main
    result.summary = f"On {scored.rows:,} rows, {scored.main} is {scored.score:.4g}."
    return result


def _check_alike(model: ServedModel, baseline: ServedModel) -> None:
    scoring.scorer_of(baseline)
    if model.task.name != baseline.task.name:
        raise refuse(
            f"The model's task is {model.task.name}, and the baseline's {baseline.task.name}."
        )


def evaluate(
    model_uri: str,
    data: Any,
    *,
    baseline: str | None = None,
    model_config: Any = None,
    log_samples: int = 0,
    targets: str | Sequence[str] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
) -> PaddleEvaluationResult:
    """Score a model as it is served, in a run of its own, and return MLflow's `EvaluationResult`.

        result = mlflow.paddle.evaluate("models:/flowers/4", "test", baseline="models:/flowers/3")

    Beside `metrics`, `artifacts` and `run_id`, the result has the key of its `main_score` and a
    `summary`. With a baseline, it also has that model's result as `baseline`, the table
    `comparison`, and the metrics `improvement` and `p_value`.

    Args:
        model_uri: A model URI such as `models:/flowers@champion`, or the path of a saved model.
        data: A folder with a folder for each class, a suite's label list, COCO's JSON, a CSV, JSON
            Lines or Parquet file, a `DataFrame`, or a Paddle `Dataset`.
        baseline: The URI of a model to score on the same rows, and to compare with.
        model_config: Settings for predicting, such as `threshold`. They apply to both models.
        log_samples: Also log this many of the worst predictions, with their inputs.
        targets: The column of a table that has the right answers, or several columns.
        data_dir: The folder from which a file's relative paths lead, if it is not found by itself.
    """
    samples = Options(log_samples=log_samples).log_samples
    with ExitStack() as closing:
        uris = [model_uri, *([] if baseline is None else [baseline])]
        model, *others = (closing.enter_context(served(uri, model_config)) for uri in uris)
        examples = scoring.read_for(model, data, targets, data_dir)
        for other in others:
            _check_alike(model, other)
        total = scoring.count_checked([model, *others], examples)
        # Before the work, so that a store that is down costs none of it.
        log = closing.enter_context(run_for(model, "evaluate"))
        ours, *theirs = scoring.score([model, *others], examples, samples, total)
        if comparison := compare(ours, theirs[0]) if theirs else None:
            ours.findings.tables["comparison.csv"] = comparison.table
        dataset, artifacts = log.scores(ours, examples, log.model_id)
        result = _result(ours, artifacts, log.id)
        if comparison:
            with run_for(others[0], "baseline", log) as own:
                _, artifacts = own.scores(theirs[0], examples, own.model_id)
            result.baseline, result.summary = (
                _result(theirs[0], artifacts, own.id),
                comparison.sentence,
            )
            result.comparison = pd.DataFrame(comparison.table)
            result.metrics.update(comparison.metrics)
            log.metrics(comparison.metrics, None, dataset)  # they are not the model's alone
            log.describe({}, comparison.sentence, baseline=others[0].uri)
    return result
