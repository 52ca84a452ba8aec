"""Copies of experiments, runs and logged models, kept up to date from what is written to them."""

import math
from typing import Any

from mlflow import entities
from mlflow.entities import LoggedModelStatus, Metric

from ...delivery import waiting
from ...journal import offline_ids, stamps
from ...journal import operations as ops
from ...journal.reader import Journal
from ...upstream import mlflow_store
from .files import FileIndex
from .owners import MetricOwners, RunParams


class Copy:
    """Knows whether the store has yet to get some of the writes that it has taken in."""

    def __init__(self) -> None:
        self._marks: dict[str, tuple[Journal, int]] = {}
        self.may_be_stale = False  # it is from a note, and the store may know better

    def mark(self, journal: Journal | None) -> None:
        if journal:
            self.may_be_stale = False
            self._marks[journal.name] = journal, journal.length()

    def waits(self) -> bool:
        for name, mark in list(self._marks.items()):
            if not waiting.is_unsent(*mark) and self._marks.get(name) is mark:
                self._marks.pop(name, None)
        return bool(self._marks)


class ExperimentCopy(Copy):
    def __init__(self, name: str, stored_id: str | None = None) -> None:
        super().__init__()
        self.name, self.stored_id = name, stored_id
        self.location: str | None = None
        self.stage = "active"
        self.created = 0
        self.tags: dict[str, str] = {}
        self.is_promised = False  # the script was told that it exists, and no journal says so yet

    @property
    def id(self) -> str:
        return self.stored_id or offline_ids.of_experiment(self.name)

    def take_in(self, stored: entities.Experiment) -> None:
        self.name, self.location = stored.name, stored.artifact_location
        self.stage, self.created = stored.lifecycle_stage, stored.creation_time or 0
        self.tags = stored.tags | self.tags if self.waits() else dict(stored.tags)

    def as_experiment(self) -> entities.Experiment:
        tags = [entities.ExperimentTag(*tag) for tag in self.tags.copy().items()]
        return entities.Experiment(
            self.id, self.name, self.location or "", self.stage, tags, self.created, self.created
        )


class ArtifactOwner(Copy):
    """A run or a logged model."""

    def __init__(self, offline_id: str, stored_id: str | None, experiment: ExperimentCopy) -> None:
        super().__init__()
        self.offline_id, self.stored_id, self.experiment = offline_id, stored_id, experiment
        self.is_known = False  # until then, it has only what was written here
        self.is_written_here = False
        self.is_deleted = False
        self.stored_location: str | None = None
        self.tags: dict[str, str] = {}
        self.files = FileIndex()

    @property
    def id(self) -> str:
        return self.stored_id or self.offline_id

    @property
    def location(self) -> str:
        return self.stored_location or offline_ids.location_of(self.offline_id)


class RunCopy(ArtifactOwner):
    def __init__(self, key: str, stored_id: str | None, experiment: ExperimentCopy) -> None:
        super().__init__(key, stored_id, experiment)
        self.is_recorded = False  # a training of this process has logged to it
        self.status, self.start_time = "RUNNING", 0
        self.end_time: int | None = None
        self.params, self.metric_owners = RunParams(), MetricOwners()
        self.datasets: dict[tuple[str, str], entities.DatasetInput] = {}
        self.model_inputs: dict[str, entities.LoggedModelInput] = {}
        self.outputs: dict[ModelCopy, int] = {}  # with the step of each
        self.journals: list[Journal] = []
        self.unread: dict[Journal, int] = {}  # other processes' points are read when needed
        self._latest: dict[str, ops.Points] = {}

    @property
    def key(self) -> str:
        return self.offline_id

    def waits(self) -> bool:
        """Also while the store has yet to make the run, which a journal's first record asks for."""
        unbegun = (waiting.is_unsent(journal, end=1) for journal in self.journals)
        return super().waits() or (self.stored_id is None and any(unbegun))

    def add_points(self, points: ops.Points) -> None:
        latest, place = self._latest, (points.step, points.time)
        for key in points.values:
            if (last := latest.get(key)) is None or place >= (last.step, last.time):
                latest[key] = points

    def latest_points(self) -> dict[str, ops.Points]:
        self._read_others_points()
        return self._latest.copy()

    def time_of_latest(self, key: str) -> int:
        return self._latest[key].time if key in self._latest else 0

    def add_tags(self, tags: ops.Tags) -> None:
        self.tags |= stamps.tags_to_set(tags, self.tags)

    def add_dataset(self, used: entities.DatasetInput) -> None:
        self.datasets.setdefault((used.dataset.name, used.dataset.digest), used)

    def set_status(self, status: ops.Status) -> None:
        self.status = status.status
        self.end_time = None if status.status == "RUNNING" else status.time

    def take_in(self, stored: entities.Run, *, is_older: bool) -> None:
        info, data = stored.info, stored.data
        self.is_known, self.stored_id, self.stored_location = True, info.run_id, info.artifact_uri
        self.start_time, self.may_be_stale = info.start_time or 0, False
        self.params.take_in(data)
        self.tags = data.tags | self.tags if is_older else self.tags | data.tags
        if not is_older:
            self.status, self.end_time = info.status, info.end_time
            self.is_deleted = info.lifecycle_stage == "deleted"
        for point in mlflow_store.latest_points(stored):
            step = point.step if isinstance(point.step, int) else 0  # SQLite keeps NumPy's as bytes
            self.add_points(
                ops.Points(time=point.timestamp, step=step, values={point.key: point.value})
            )
        self.metric_owners.take_in(data.metrics, data.tags)
        for used in stored.inputs.dataset_inputs if stored.inputs else ():
            self.add_dataset(used)

    def _read_others_points(self) -> None:
        for journal, offset in list(self.unread.items()):
            for entry in journal.entries(offset):
                if isinstance(entry.operation, ops.Points):
                    self.add_points(entry.operation)
                self.unread[journal] = entry.end
        if self.unread:
            self.metric_owners.take_in(self._latest.copy(), self.tags.copy())

    def info(self) -> entities.RunInfo:
        return entities.RunInfo(
            run_id=self.id,
            experiment_id=self.experiment.id,
            user_id=self.tags.get("mlflow.user", "unknown"),
            status=self.status,
            start_time=self.start_time,
            end_time=self.end_time,
            lifecycle_stage="deleted" if self.is_deleted else "active",
            artifact_uri=self.location,
            run_name=self.tags.get("mlflow.runName"),
        )

    def as_run(self) -> entities.Run:
        data = entities.RunData(
            [Metric(k, p.values[k], p.time, p.step) for k, p in self.latest_points().items()],
            [entities.Param(*param) for param in self.params.values.copy().items()],
            [entities.RunTag(*tag) for tag in self.tags.copy().items()],
        )
        inputs = entities.RunInputs([*self.datasets.values()], [*self.model_inputs.values()])
        made = self.outputs.copy().items()
        outputs = [entities.LoggedModelOutput(model.id, step) for model, step in made]
        return entities.Run(self.info(), data, inputs, entities.RunOutputs(outputs))


class ModelCopy(ArtifactOwner):
    def __init__(self, offline_id: str, stored_id: str | None, experiment: ExperimentCopy) -> None:
        super().__init__(offline_id, stored_id, experiment)
        self.run: RunCopy | None = None
        self.name, self.created = "", 0
        self.model_type: str | None = None
        self.status = LoggedModelStatus.PENDING
        self.is_unsaved = False  # by its training. No search must find it by a score.
        self.params: dict[str, str] = {}
        self._latest: dict[tuple[str, ...], ops.Points] = {}

    def begin(self, name: str, time: int, run: RunCopy | None) -> None:
        self.is_known, self.name, self.created, self.run = True, name, time, run
        if run:
            self.experiment = run.experiment

    def add_points(self, points: ops.Points) -> None:
        for key, value in points.values.items():
            if math.isfinite(value):  # as in the store; NaN would upset a search's order
                self._latest[(key, *(points.dataset or ()))] = points

    def take_in(self, stored: entities.LoggedModel) -> None:
        self.stored_id, self.stored_location = stored.model_id, stored.artifact_location
        self.model_type, self.params = stored.model_type, self.params | stored.params
        if self.waits():
            self.tags = stored.tags | self.tags
        else:
            self.tags, self.status = dict(stored.tags), stored.status

    def as_model(self) -> entities.LoggedModel:
        run_id = self.run.id if self.run else None
        metrics = [
            as_metric(key, points, run_id, self.id)
            for (key, *_), points in self._latest.copy().items()
            if not self.is_unsaved
        ]
        return entities.LoggedModel(
            *(self.experiment.id, self.id, self.name, self.location, self.created, self.created),
            model_type=self.model_type,
            source_run_id=run_id,
            status=self.status,
            tags=self.tags.copy(),
            params=self.params.copy(),
            metrics=metrics,
        )


def run_of(copy: Copy | None) -> RunCopy | None:
    """A run itself, or the run that made a model."""
    run = copy.run if isinstance(copy, ModelCopy) else copy
    return run if isinstance(run, RunCopy) else None


def change_tags(tags: dict[str, str], given: dict[str, Any]) -> None:
    """`given` are the arguments of a call that sets or deletes tags."""
    added = [given["tag"]] if "tag" in given else given.get("tags") or ()
    tags.update({tag.key: tag.value for tag in added})
    tags.pop(given.get("key", ""), None)


def as_metric(key: str, points: ops.Points, run_id: str | None, model_id: str | None) -> Metric:
    dataset: list[Any] = points.dataset or [None, None]
    return Metric(key, points.values[key], points.time, points.step, model_id, *dataset, run_id)
