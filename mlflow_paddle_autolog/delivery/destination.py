"""One run in one store: finds or makes it, exactly once."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from mlflow.entities import Run as StoredRun
from mlflow.entities import RunStatus, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.abstract_store import AbstractStore

from ..internals import mlflow_store
from ..journal.operations import Header
from ..journal.reader import JournalError
from . import failures, targets
from .progress import Progress
from .retries import Retries

# The client cannot choose ids, so what it makes carries a key by which it is found again.
KEY_TAG = "mlflow.paddle.key"

T = TypeVar("T")


def key_filter(key: str, tag: str = KEY_TAG) -> str:
    if not key.isalnum():
        raise JournalError(f"{key!r} is not a valid key")
    return f"tags.`{tag}` = '{key}'"


def find_in_any_experiment(store: AbstractStore, tag: str, key: str) -> StoredRun | None:
    token = None
    while True:
        page = store.search_experiments(max_results=100, page_token=token)
        ids = [experiment.experiment_id for experiment in page]
        if ids and (runs := store.search_runs(ids, key_filter(key, tag), ViewType.ACTIVE_ONLY, 1)):
            return runs[0]
        if not (token := page.token):
            return None


class Destination:
    def __init__(
        self, target: targets.Target, header: Header, retries: Retries, *, sets_status: bool
    ) -> None:
        self.target = target
        self.header = header
        self.retries = retries
        self.progress = Progress(targets.storable(target.tracking_uri))
        self.opened_run: StoredRun = None  # until `open_run`
        self._sets_status = sets_status

    @cached_property
    def store(self) -> AbstractStore:
        return mlflow_store.open_store(self.target.tracking_uri)

    @property
    def artifact_uri(self) -> str:
        return self.opened_run.info.artifact_uri

    @property
    def run_id(self) -> str:
        assert self.progress.run_id is not None
        return self.progress.run_id

    def fetch_run(self) -> StoredRun:
        return self.store.get_run(self.run_id)

    def fetch_run_once(self) -> StoredRun:
        """The run as it was at the first attempt at the operation in hand."""
        return self.retries.once("run", self.fetch_run)

    def check_accepts_data(self) -> None:
        mlflow_store.log_batch(self.store, self.run_id, [], {})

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
        return create()

    def open_run(self) -> None:
        if self.progress.run_id is not None:
            if self.opened_run is None:
                self.opened_run = self.fetch_run()
            return
        run = self._existing_run()
        if run is None:
            experiment_id = self.retries.once("experiment", self._experiment_id)
            run = self.find_or_create(
                lambda: self._find_run(experiment_id), lambda: self._create_run(experiment_id)
            )
            self.progress.made_run = True
        self.progress.run_id = run.info.run_id
        self.progress.experiment_id = run.info.experiment_id
        self.opened_run = run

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
        if self._is_original_store and header.experiment_id is not None:
            return header.experiment_id
        name = header.experiment_name or self.progress.experiment_name
        if name is None:
            return mlflow_store.default_experiment_id()
        if (experiment := self.store.get_experiment_by_name(name)) is None:
            try:
                return self.store.create_experiment(name)
            except MlflowException as error:
                if not failures.already_exists(error):
                    raise
                experiment = self.store.get_experiment_by_name(name)
        return experiment.experiment_id

    def learn_experiment_name(self) -> None:
        """Another store can only be told the name."""
        if self.header.experiment_name is None and self.progress.experiment_name is None:
            try:
                experiment = self.store.get_experiment(self.progress.experiment_id)
                self.progress.experiment_name = experiment.name
            except MlflowException as error:
                if failures.classify(error) is not failures.Failure.REFUSED:
                    raise

    def _find_run(self, experiment_id: str) -> StoredRun | None:
        runs = self.store.search_runs(
            [experiment_id], key_filter(self.header.run_key), ViewType.ALL, 1
        )
        return runs[0] if runs else None

    def _create_run(self, experiment_id: str) -> StoredRun:
        header = self.header
        tags = {**header.tags, "mlflow.runName": header.run_name, KEY_TAG: header.run_key}
        return self.store.create_run(
            experiment_id=experiment_id,
            user_id=tags.get("mlflow.user", "unknown"),
            start_time=header.start_time,
            tags=[RunTag(*tag) for tag in tags.items()],
            run_name=header.run_name,
        )

    def set_status(self, status: str, at: int) -> None:
        if not (self._sets_status and (self.header.ends_run or self.progress.made_run)):
            return
        at = max(at, self.opened_run.info.start_time or 0)  # two clocks may have given them
        if self.retries.is_unconfirmed and (self.fetch_run().info.end_time or 0) > at:
            return  # the run was resumed and ended since
        end_time = None if status == "RUNNING" else at
        self.store.update_run_info(self.run_id, RunStatus.from_string(status), end_time, None)
