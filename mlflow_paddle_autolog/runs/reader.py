"""Reads a run from the spool and from the store, as one. Nothing else merges the two.

The spool is read first: what leaves it meanwhile is then found in the store.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, lru_cache
from typing import TypeVar

import mlflow
from mlflow.entities import Metric
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST, TEMPORARILY_UNAVAILABLE
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.tracking.abstract_store import AbstractStore

from .. import offline
from ..delivery import failures, ids, targets, waiting
from ..delivery.points import read_history
from ..faults import describe, logger
from ..journal import offline_ids, spool, stamps
from ..journal.operations import Files, Points, Tags
from ..journal.reader import Journal
from ..offline.local.catalog import Catalog
from ..offline.local.copies import RunCopy, as_metric
from ..upstream import mlflow_store
from . import guesses, tags
from .position import Position

T = TypeVar("T")
Series = dict[str, list[tuple[int, float, int]]]  # by key: step, value, time

_SECONDS_IF_BRIEF = 5


def points_by_key(operations: Iterable[object]) -> dict[str, list[Points]]:
    found = defaultdict(list)
    for points in operations:
        for key in points.values if isinstance(points, Points) else ():
            found[key].append(points)
    return found  # type: ignore[return-value]


def as_series(found: dict[str, list[Points]]) -> Series:
    return {key: [(p.step, p.values[key], p.time) for p in each] for key, each in found.items()}


@lru_cache(maxsize=1)  # `log_model` asks for each metric in turn
def _spooled_points(journals: tuple[tuple[Journal, int], ...]) -> dict[str, list[Points]]:
    return points_by_key(each for journal, _ in journals for each in journal.operations())


def metric_history(
    catalog: Catalog, run: RunCopy, key: str, stored: Sequence[Metric] = ()
) -> list[Metric]:
    """The store's points and then the spool's. One that was also logged to a model counts once."""
    arrived = {(point.timestamp, point.step) for point in stored}
    held: dict[tuple[int, int, str], Metric] = {}
    for points in _spooled_points(tuple((j, j.length()) for j in run.journals)).get(key, ()):
        if (points.time, points.step) not in arrived:
            model = catalog.model(offline_ids.of_model(points.model)).id if points.model else None
            metric = as_metric(key, points, run.id, model)
            held.setdefault((points.time, points.step, repr(metric.value)), metric)
    return [*stored, *held.values()]


def position_in(journals: Sequence[Journal]) -> Position:
    position = Position()
    for journal in reversed(journals):
        if isinstance(last := journal.last_mentioning(tags.POSITION), Tags):
            position.advance_to(Position.from_tags(last.values))
        position.advance_to(guesses.position_in_journal(journal))
    return position


def find_by_tag(key: str, value: str) -> tuple[str, bool] | None:
    """A run that was made with this tag: its id or else its name, and whether it is delivered."""
    uri = mlflow.get_tracking_uri()
    for journal in filter(Journal.is_readable, spool.journals(spool.default_folder())):
        header = journal.header
        if header.tags.get(key) == value and header.tracking_uri == targets.storable(uri):
            return waiting.run_id_of(journal) or header.run_name, False
    if offline.is_forced():
        return None
    with mlflow_store.single_attempts(30):
        run = ids.find_in_any_experiment(mlflow_store.open_store(uri), key, value)
    return (run.info.run_id, True) if run else None


class RunReader:
    def __init__(self, run: str) -> None:
        """`run` is an id or a key. `run_id` is None while the store has not made the run."""
        self.journals, self.run_id = waiting.locate(run)
        self.header = header = self.journals[0].header if self.journals else None
        self._uri = mlflow.get_tracking_uri()
        if header:
            self._uri = targets.with_credentials(header.tracking_uri, self._uri)
        self.answered: StoredRun | None = None  # the store's run, once it has been asked

    @cached_property
    def _store(self) -> AbstractStore:
        return mlflow_store.open_store(self._uri)

    @cached_property
    def _stored(self) -> StoredRun:
        try:
            return ids.find_run(self._store, str(self.run_id))
        except MlflowException as error:
            if not failures.is_missing(error) and error.error_code != "INVALID_PARAMETER_VALUE":
                raise
        raise MlflowException(
            f"There is no run {self.run_id!r}, neither in {targets.storable(self._uri)} nor in "
            f"the spool {spool.default_folder()}.",
            error_code=RESOURCE_DOES_NOT_EXIST,
        )

    def artifacts(self) -> ArtifactRepository:
        """MLflow's client would ask for logged models, which a 2.x server lacks."""
        return mlflow_store.artifact_repository(self._stored.info.artifact_uri, self._uri)

    def _ask(
        self, question: Callable[[], T], what: str, *, has_some: bool, has_enough: bool
    ) -> T | None:
        """None if the store lacks the run, or is away while the spool has enough of `what`."""
        if self.run_id is None:
            return None
        is_brief = has_some or offline.is_forced()
        try:
            with mlflow_store.single_attempts(_SECONDS_IF_BRIEF) if is_brief else nullcontext():
                answer, self.answered = question(), self._stored
                return answer
        except Exception as error:
            if not (has_some or (is_brief and failures.is_on_the_way(error))):
                raise
            if not has_enough:
                mode = f" ({offline.VARIABLE} is set)" * offline.is_forced()
                raise MlflowException(
                    f"The spool does not hold all of run {self.run_id}, and the store did not give "
                    f"the rest of its {what}{mode}: {describe(error)}",
                    error_code=TEMPORARILY_UNAVAILABLE,
                ) from error
            logger.warning("Showing only what the spool holds of this run: %s", describe(error))
            return None

    def metrics(self) -> tuple[Series, dict[str, str]]:
        """All its points, of which some may come twice, and its tags."""
        operations = [each for journal in self.journals for each in journal.operations()]
        series = as_series(points_by_key(operations))

        def read_stored() -> dict[str, str]:
            for key in self._stored.data.metrics:
                found = read_history(self._store, self._stored.info.run_id, key)
                series.setdefault(key, []).extend((m.step, m.value, m.timestamp) for m in found)
            return dict(self._stored.data.tags)

        is_first = bool(self.header and not (self.header.run_id or self.header.after))
        is_whole = is_first and all(map(Journal.is_whole, self.journals))
        found = self._ask(read_stored, "metrics", has_some=bool(self.header), has_enough=is_whole)
        run_tags = found or {}
        for operation in (each for each in operations if isinstance(each, Tags)):
            run_tags |= stamps.tags_to_set(operation, run_tags)
        return series, run_tags

    def folders(self, parent: str) -> dict[str, str | None]:
        """By name, the folders in `parent`: the spool's path if it has the newest, else None."""
        spooled: dict[str, tuple[Files, str]] = {}
        for journal in self.journals:
            files = (op for op in journal.operations(with_points=False) if isinstance(op, Files))
            for change in (each for each in files if each.path.rpartition("/")[0] == parent):
                if (path := journal.staged(change.source)).is_dir() and any(path.iterdir()):
                    spooled[change.path] = change, str(path)
        found: dict[str, str | None] = {name: path for name, (_, path) in spooled.items()}
        if not (spooled and offline.is_forced()):
            listed = self._ask(
                lambda: self.artifacts().list_artifacts(parent),
                parent,
                has_some=bool(spooled),
                has_enough=bool(spooled),
            )
            for name in (item.path for item in listed or () if item.is_dir):
                if name not in spooled or stamps.files_are_outdated(spooled[name][0], self.tags):
                    found[name] = None
        return {name.rpartition("/")[2]: path for name, path in found.items()}

    @property
    def tags(self) -> dict[str, str]:
        """The store's, if it has answered."""
        return self.answered.data.tags if self.answered else {}

    def position(self) -> Position:
        position = position_in(self.journals)
        position.advance_to(Position.from_tags(self.tags))
        return position
