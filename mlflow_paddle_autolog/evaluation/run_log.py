"""The run that holds one model's scores on one data set."""

import io
import json
import math
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelInput, Metric, Param, RunTag
from mlflow.models.evaluation.artifacts import CsvEvaluationArtifact, ImageEvaluationArtifact
from mlflow.utils import mlflow_tags
from PIL import Image

from ..gate import public_settings, public_text
from ..journal import tables
from ..reports.findings import Findings, Table
from ..runs import tags
from ..runs.files import writer_of
from ..training import media
from ..training.lifecycle import status_after
from ..upstream import mlflow_fluent, mlflow_models
from .data.examples import Data
from .scoring import Scored
from .served import ServedModel

FOLDER, _SAMPLES = "evaluation", "samples/worst.json"
_VARIABLES = ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")


def _rounded(cell: Any) -> Any:
    return float(f"{cell:.6g}") if isinstance(cell, float) else cell


def _as_csv(table: Table) -> bytes:
    rows = (list(map(_rounded, row)) for row in zip(*table.values(), strict=True))
    return media.as_csv(list(table), rows).encode(errors="replace")


def _files(found: Findings) -> dict[str, bytes]:
    """By their paths in the run."""
    from ..reports.drawing import as_png_files

    files = as_png_files(found.charts) | {k: _as_csv(v) for k, v in found.tables.items()}
    files = {f"{FOLDER}/{name}": content for name, content in files.items()}
    if found.samples:
        pictures, text = media.table_files(
            path := f"{FOLDER}/{_SAMPLES}", media.as_table(found.samples)
        )
        files |= pictures | {path: text}
    return files


def _dataset(data: Data, scored: Scored) -> Dataset:
    source: Any = {"uri": public_text(str(data.path.absolute()))} if data.path else {"tags": {}}
    kind, profile = "local" if data.path else "code", json.dumps({"num_rows": scored.rows})
    name = public_text(data.name)[-500:] or "data"
    return Dataset(name, scored.digest, kind, json.dumps(source), profile=profile)


class RunLog:
    """It is made through a client, so that the script's active run stays as it is."""

    def __init__(self, model: ServedModel, verb: str, parent: "RunLog | None" = None) -> None:
        self.client, self._model = mlflow.MlflowClient(), model
        known = model.described.model_id and mlflow_models.logged_model(
            self.client, model.described.model_id
        )
        self.model_id = known.model_id if known else None
        active = mlflow.active_run()
        above = parent.run if parent else active
        is_chosen = mlflow_fluent.chosen_experiment_id() or any(map(os.environ.get, _VARIABLES))
        if above or (known and not is_chosen):
            experiment = (above.info if above else known).experiment_id
        else:
            experiment = mlflow_fluent.experiment_id()
        given = mlflow_fluent.context_tags() | {tags.MODEL: public_text(model.uri)}
        given |= {mlflow_tags.MLFLOW_PARENT_RUN_ID: above.info.run_id} if above else {}
        told = given.pop(mlflow_tags.MLFLOW_RUN_NAME, None)
        name = f"{verb} {public_text(model.uri).removeprefix('models:/')[-200:]}"
        self.run: Any = self.client.create_run(
            experiment, tags=given, run_name=name if parent else told or name
        )
        self.id: str = self.run.info.run_id

    def metrics(self, values: Mapping[str, float], model_id: str | None, dataset: Dataset) -> None:
        now, owner = int(time.time() * 1000), {"model_id": model_id, "run_id": self.id}
        of = {"dataset_name": dataset.name, "dataset_digest": dataset.digest}
        points = [
            Metric(k, v, now, 0, **owner, **of) for k, v in values.items() if math.isfinite(v)
        ]
        self.client.log_batch(self.id, points, synchronous=True)

    def describe(self, params: Mapping[str, Any], note: str = "", **more: str) -> None:
        listed = [Param(key, public_text(str(value))[:500]) for key, value in params.items()]
        named = {f"paddle.{key}": value for key, value in more.items()}
        named |= {mlflow_tags.MLFLOW_RUN_NOTE: note} if note else {}
        given = [RunTag(key, public_text(value)) for key, value in named.items()]
        self.client.log_batch(self.id, params=listed, tags=given, synchronous=True)

    def scores(
        self, scored: Scored, data: Data, model_id: str | None
    ) -> tuple[Dataset, dict[str, Any]]:
        """Returns the data set as the run has it, and the artifacts of an `EvaluationResult`."""
        dataset, found = _dataset(data, scored), scored.findings
        used = DatasetInput(dataset, [InputTag(mlflow_tags.MLFLOW_DATASET_CONTEXT, "eval")])
        self.client.log_inputs(
            self.id, [used], [LoggedModelInput(self.model_id)] if self.model_id else None
        )
        self.metrics(found.metrics, model_id, dataset)
        changes = {f"model_config.{k}": v for k, v in public_settings(self._model.changes).items()}
        self.describe(
            {"task": self._model.task.name, "rows": scored.rows, **data.found, **changes},
            main_score=scored.main,
        )
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            if files := _files(found):
                writer_of(files)(Path(scratch))
                self.client.log_artifacts(self.id, scratch)
        if found.samples:
            listing = json.dumps([{"path": f"{FOLDER}/{_SAMPLES}", "type": "table"}])
            self.client.set_tag(self.id, tables.LISTING_TAG, listing)
        artifacts: dict[str, Any] = {}
        for name in (*found.tables, *found.charts):
            path = f"{FOLDER}/{name}"
            uri, key = f"{self.run.info.artifact_uri}/{path}", PurePosixPath(name).stem
            if name in found.tables:
                artifacts[key] = CsvEvaluationArtifact(uri, pd.DataFrame(found.tables[name]))
            else:
                artifacts[key] = ImageEvaluationArtifact(uri, Image.open(io.BytesIO(files[path])))
        return dataset, artifacts


@contextmanager
def run_for(model: ServedModel, verb: str, parent: RunLog | None = None) -> Iterator[RunLog]:
    log = RunLog(model, verb, parent)
    try:
        yield log
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to tell
            log.client.set_terminated(log.id, status_after(error))
        raise
    log.client.set_terminated(log.id)
