"""The script's two ways to one store: straight to it, or through the journals."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import ClassVar, TypeVar

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE
from mlflow.store.tracking.abstract_store import AbstractStore
from mlflow.utils.autologging_utils import get_autologging_config

from ... import FLAVOR_NAME, offline
from ...delivery import targets, waiting
from ...delivery.client import QueueingClient
from ...delivery.failures import DependencyPending
from ...delivery.ids import Found, Ids
from ...delivery.outage import StoreHealth
from ...faults import Reporter
from ...journal import methods, offline_ids, spool
from ...journal.clock import Clock
from ...journal.operations import Call, Header
from ...runs.run import Run, current_target
from ...signals.shutdown import at_exit, may_end_unnoticed
from ...upstream import mlflow_fluent, mlflow_store
from ..local.catalog import Catalog
from ..local.copies import ExperimentCopy, RunCopy

T = TypeVar("T")

SECONDS_FOR_BACKLOG = 10.0  # without progress, when a run ends and the store is back
MOST_OPEN_JOURNALS = 32
_NO_RUN = "norun"

_reporter = Reporter()


def reporter() -> Reporter:
    _reporter.silent = get_autologging_config(FLAVOR_NAME, "silent", False)
    return _reporter


class _Ids(Ids):
    """Asks the catalog before it searches the store."""

    def __init__(self, uri: str, catalog: Catalog) -> None:
        def wait_for(offline_id: str) -> None:
            waiting.wait_for_maker(offline_id, spool.default_folder(), catalog.tracking_uri)

        super().__init__(partial(mlflow_store.open_store, uri), wait_for)
        self._catalog = catalog

    def find(self, offline_id: str) -> Found | None:
        if copy := self._catalog.owner(offline_id):
            if copy.stored_id and copy.stored_location:
                return Found(copy.stored_id, copy.stored_location, None)
            self.likely_experiment = copy.experiment.stored_id
        return super().find(offline_id)

    def experiment(self, name: str) -> str:
        copy = self._catalog.experiment(offline_ids.of_experiment(name))
        if copy.stored_id is None:
            if offline.is_forced() and self._store().get_experiment_by_name(name) is None:
                raise DependencyPending(f"it has no experiment {name!r} yet")
            self._catalog.link_experiment(copy, super().experiment(name))
            copy.is_promised = False
        return copy.id


class _Queue(AbstractStore):
    """MLflow's asynchronous logging, in front of any `log_batch`."""

    def __init__(self, log_batch: Callable[..., None]) -> None:
        self._log_batch = log_batch
        super().__init__()

    def log_batch(
        self, run_id: str, metrics: list[Metric], params: list[Param], tags: list[RunTag]
    ) -> None:
        self._log_batch(run_id, metrics, params, tags)


# Nothing else of a store is used. MLflow enforces its abstract methods from 3.19, and adds to them.
_Queue.__abstractmethods__ = frozenset()


class Session:
    _all: ClassVar[dict[tuple[str, str | None, int], "Session"]] = {}

    @classmethod
    def of(cls, tracking_uri: str) -> "Session":
        key = targets.anchored(tracking_uri), mlflow_store.current_workspace(), os.getpid()
        return cls._all.get(key) or cls._all.setdefault(key, cls(key[0]))

    @classmethod
    def finish_all(cls) -> None:
        """Close the journals that the script has left open, as the process ends."""
        for (_, _, pid), session in list(cls._all.items()):
            if pid == os.getpid():
                session._finish()

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.catalog = Catalog.of(uri)
        self.health = StoreHealth.of(uri)
        self.ids = _Ids(uri, self.catalog)
        self.clock = Clock()
        self.queue: AbstractStore | None = None
        self.experiments_thought_absent: set[str] = set()  # the store could not be asked
        self._open: dict[Run, None] = {}  # the one written last comes last
        self._without_run: dict[str | None, Run] = {}

    @property
    def is_offline(self) -> bool:
        return offline.is_forced() or self.health.is_away

    def start_queue(self, log_batch: Callable[..., None]) -> AbstractStore:
        self.queue = self.queue or _Queue(log_batch)
        return self.queue

    def recorded_run(self) -> RunCopy | None:
        """The active run, or else the last one, if a training has logged to it."""
        active = mlflow.active_run()
        run_id = active.info.run_id if active else mlflow_fluent.last_run_id()
        copy = self.catalog.runs.get(run_id or "")
        return copy if copy and copy.is_recorded else None

    def call(self, request: Callable[[], T], *, may_repeat: bool = True) -> T:
        """To the store. Raises `NoAnswer`, or `DependencyPending` if it lacks what is meant."""

        def send() -> T:
            # MLflow compares the chosen experiment's id with those in the store's answers.
            if name := offline_ids.experiment_name(mlflow_fluent.chosen_experiment_id()):
                with suppress(DependencyPending):
                    self.ids.experiment(name)
            return request()

        return self.health.call(send, may_repeat=may_repeat)

    def unavailable(self, what: str, why: object) -> MlflowException:
        mode = f" ({offline.VARIABLE} is set)" if offline.covers_script() else ""
        return MlflowException(
            f"{what} needs the store at {self.catalog.tracking_uri}, and cannot be done "
            f"offline{mode}: {why}",
            error_code=TEMPORARILY_UNAVAILABLE,
        )

    def _target(self, registry_uri: str | None) -> targets.Target:
        current = current_target()
        is_current = current.tracking_uri == self.uri
        return targets.Target(
            self.uri, registry_uri or (current.registry_uri if is_current else None)
        )

    def run_of(self, copy: RunCopy | None, registry_uri: str | None = None) -> Run:
        """With no copy, what holds the calls that belong to no run."""
        target = self._target(registry_uri)
        if copy:
            return Run.of(copy, target, self.catalog)
        if target.registry_uri not in self._without_run:
            header = Header("", _NO_RUN, "(calls outside runs)", self.clock.now(), has_run=False)
            run = Run(header, target, self.catalog, RunCopy(_NO_RUN, None, ExperimentCopy("")))
            self._without_run.setdefault(target.registry_uri, run)
        return self._without_run[target.registry_uri]

    @contextmanager
    def writing_to(self, run: Run) -> Iterator[QueueingClient]:
        with run.written_by_script(reporter()) as client:
            yield client
            run.copy.mark(client.journal)
        self._open.pop(run, None)
        self._open[run] = None
        for oldest in list(self._open)[:-MOST_OPEN_JOURNALS]:
            self.let_go(oldest.copy, patience=0)
        # In a pool's worker, any write may be the last thing that we get to do.
        if may_end_unnoticed() and self.is_offline:
            client.report_leftovers(reporter())
        elif may_end_unnoticed():
            self.let_go(run.copy, SECONDS_FOR_BACKLOG)

    def let_go(self, copy: RunCopy, patience: float = SECONDS_FOR_BACKLOG) -> None:
        for run in list(self._open):
            if run.copy is copy:
                self._open.pop(run, None)
                run.let_go(reporter(), 0 if self.is_offline else patience)

    def _finish(self) -> None:
        if self.queue:
            self.queue.flush_async_logging()
        experiments = [*self.catalog.experiments.values()]
        for experiment in (each for each in experiments if each.is_promised):
            make = Call(
                time=self.clock.now(),
                method=methods.name_of("experiment", "create"),
                arguments={"name": experiment.name},
                offline_id=experiment.id,
            )
            with self.writing_to(self.run_of(None)) as client:
                client.journal.append(make)
        for run in sorted(self._open, key=lambda each: not each.header.has_run):
            self.let_go(run.copy)
        QueueingClient.send_unfinished(self.health, SECONDS_FOR_BACKLOG)


at_exit(Session.finish_all)
