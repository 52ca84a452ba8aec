"""One run in one store: finds or makes it, exactly once."""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import LoggedModelStatus, RunStatus, RunTag, ViewType
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.abstract_store import AbstractStore

from ..journal import offline_ids
from ..journal.offline_ids import KEY_TAG
from ..journal.reader import Journal, JournalError
from ..upstream import mlflow_store
from . import failures, targets, waiting
from .ids import Found, Ids, key_filter
from .progress import Progress
from .retries import Retries

T = TypeVar("T")
_MOST = 100


class Destination:
    def __init__(
        self, target: targets.Target, journal: Journal, retries: Retries, *, sets_status: bool
    ) -> None:
        self.target = target
        self.header = journal.header
        self.retries = retries
        self.progress = Progress(targets.storable(target.tracking_uri))
        wait_for = partial(
            waiting.wait_for_maker,
            folder=journal.folder.parent,
            target=self.progress.target,
            asker=journal.name,
        )
        self.ids = Ids(lambda: self.store, wait_for)
        self._opened: list[StoredRun] = []  # shared by the lanes
        self.retries_of_lanes = [retries]
        self._sets_status = sets_status

    def using(self, retries: Retries) -> "Destination":
        """The same run and receipts, for another lane."""
        other = copy.copy(self)
        other.retries = retries
        self.retries_of_lanes.append(retries)
        return other

    @property
    def store(self) -> AbstractStore:
        return mlflow_store.open_store(self.target.tracking_uri)

    @property
    def registry(self) -> MlflowClient:
        if (self.target.registry_uri or self.target.tracking_uri).startswith("sqlite:"):
            mlflow_store.open_registry(*self.target.uris)  # the client gets the same, guarded one
        return MlflowClient(*self.target.uris)

    @property
    def opened_run(self) -> StoredRun:
        """None until `open_run`."""
        return self._opened[0] if self._opened else None

    @property
    def artifact_uri(self) -> str:
        return self.opened_run.info.artifact_uri

    @property
    def run_id(self) -> str:
        if self.progress.run_id is None:
            raise JournalError("it needs a run, and this journal has none")
        return self.progress.run_id

    def fetch_run(self) -> StoredRun:
        return self.store.get_run(self.run_id)

    def fetch_run_once(self) -> StoredRun:
        """The run as it was at the first attempt at the operation in hand."""
        return self.retries.once("run", self.fetch_run)

    def check_accepts_data(self) -> None:
        """Raise if the store would take nothing at all from this journal."""
        if self.header.has_run:
            mlflow_store.log_batch(self.store, self.run_id, [], {})
        else:
            self.store.search_experiments(max_results=1)

    def find_or_create(self, find: Callable[[], T | None], create: Callable[[], T]) -> T:
        return self.retries.once("create", lambda: self._find_or_create(find, create))

    def _find_or_create(self, find: Callable[[], T | None], create: Callable[[], T]) -> T:
        if self.retries.is_unconfirmed:
            found = find()
            if found is None and self.retries.may_be_in_flight:
                time.sleep(1)  # the server may still be working on it
                found = find()
            if found is not None:
                return found
        # One that we give up on may still be carried out, so lanes that hold up no metrics wait.
        is_tracking = self.retries is self.retries_of_lanes[0]
        try:
            with mlflow_store.single_attempts(self.retries.timeout if is_tracking else math.inf):
                return create()
        except Exception as error:
            self.retries.may_create_late |= not failures.was_turned_away(error)
            raise

    def open_run(self, on_open: Callable[[StoredRun], None]) -> None:
        run = self._existing_run() if self.progress.run_id is None else self.fetch_run()
        if run is None:
            experiment_id = self.retries.once("experiment", self._experiment_id)
            self.ids.likely_experiment = experiment_id
            run = self.find_or_create(
                lambda: self._find_run(experiment_id), lambda: self._create_run(experiment_id)
            )
            self.progress.made_run = True
        info = run.info
        self.progress.run_id = info.run_id
        self.progress.experiment_id = self.ids.likely_experiment = info.experiment_id
        self.ids.note(self.header.run_key, Found(info.run_id, info.artifact_uri, info.run_id))
        on_open(run)
        self._opened.append(run)

    @property
    def _is_original_store(self) -> bool:
        return self.progress.target == self.header.tracking_uri

    def _existing_run(self) -> StoredRun | None:
        if self.header.run_id is None:
            return None
        try:
            return self.store.get_run(self.header.run_id)
        except MlflowException as error:
            if self._is_original_store or not failures.is_missing(error):
                raise
            return None

    def _experiment_id(self) -> str:
        header = self.header
        name = offline_ids.experiment_name(header.experiment_id)
        if self._is_original_store and header.experiment_id is not None and name is None:
            return header.experiment_id
        name = name or header.experiment_name or self.progress.experiment_name
        return self.ids.experiment(name) if name else mlflow_store.default_experiment_id()

    def learn_experiment_name(self) -> None:
        """Another store can only be told the name."""
        is_known = self.header.experiment_name or self.progress.experiment_name
        if self.header.has_run and not is_known:
            with failures.unless(failures.is_refusal):
                experiment = self.store.get_experiment(self.progress.experiment_id)
                self.progress.experiment_name = experiment.name

    def _find_run(self, experiment_id: str) -> StoredRun | None:
        runs = self.store.search_runs(
            [experiment_id], key_filter(self.header.run_key), ViewType.ALL, 1
        )
        return runs[0] if runs else None

    def _create_run(self, experiment_id: str) -> StoredRun:
        header = self.header
        tags = self.ids.in_values(header.tags)
        tags |= {"mlflow.runName": header.run_name, KEY_TAG: header.run_key}
        return self.store.create_run(
            experiment_id=experiment_id,
            user_id=tags.get("mlflow.user", "unknown"),
            start_time=header.start_time,
            tags=[RunTag(*tag) for tag in tags.items()],
            run_name=header.run_name,
        )

    def set_status(self, status: str, at: int, by_script: bool = False) -> None:
        is_ours = by_script or self.header.ends_run or self.progress.made_run
        if not (self._sets_status and is_ours):
            return
        at = max(at, self.opened_run.info.start_time or 0)  # two clocks may have given them
        if self.retries.is_unconfirmed and (self.fetch_run().info.end_time or 0) > at:
            return  # the run was resumed and ended since
        end_time = None if status == "RUNNING" else at
        self.store.update_run_info(self.run_id, RunStatus.from_string(status), end_time, None)


def _is_unused_copy(to: Destination, run: StoredRun) -> bool:
    info, data = run.info, run.data
    is_copy = info.run_id != to.run_id and info.start_time == to.header.start_time
    return is_copy and info.status == "RUNNING" and not (data.metrics or data.params)


def _remove_runs(to: Destination) -> None:
    where, query = [to.progress.experiment_id], key_filter(to.header.run_key)
    search = partial(to.store.search_runs, where, query, ViewType.ACTIVE_ONLY, _MOST)
    for run in to.retries.once("duplicate runs", search):
        if _is_unused_copy(to, run):
            # The run's next journal may look for the key, and among deleted runs too.
            with failures.unless(failures.is_missing):
                to.store.delete_tag(run.info.run_id, KEY_TAG)
            to.store.delete_run(run.info.run_id)


def _remove_models(to: Destination, key: str, model_id: str) -> None:
    for model in to.store.search_logged_models([to.progress.experiment_id], key_filter(key)):
        is_copy = model.model_id != model_id and model.source_run_id == to.run_id
        if is_copy and model.status == LoggedModelStatus.PENDING and not model.metrics:
            to.store.delete_logged_model(model.model_id)


def remove_duplicates(to: Destination) -> None:
    """For the end of a journal, which gives the server the longest time to have made them."""
    if not (to.header.has_run and any(each.may_create_late for each in to.retries_of_lanes)):
        return
    keyed = [(key, made) for key, made in to.progress.models.items() if key.isalnum()]
    steps = [partial(_remove_runs, to)] if to.progress.made_run else []
    for index, step in enumerate([*steps, *(partial(_remove_models, to, *each) for each in keyed)]):
        # A store that cannot search or delete must not keep the journal from ending.
        with failures.unless(lambda error: failures.classify(error) is not failures.Failure.AWAY):
            to.retries.once(("duplicates", index), step)
