"""A run as this process knows it. It can be written to before the store has given it an id."""

import enum
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import mlflow
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException

from .. import offline
from ..delivery import targets, waiting
from ..delivery.client import QueueingClient
from ..faults import Reporter
from ..gate import public_settings
from ..journal import offline_ids
from ..journal.clock import Clock
from ..journal.operations import Header, Tags
from ..journal.reader import Journal
from ..offline.local import effects
from ..offline.local.catalog import Catalog
from ..offline.local.copies import RunCopy
from ..upstream import mlflow_fluent, mlflow_store, store_hooks
from . import guesses, tags
from .files import RunFiles
from .keys import Keys
from .position import Position
from .reader import position_in
from .tags import Axis


class RunSource(enum.Enum):
    OUTER = "the run of the training that this one is inside"
    ACTIVE = "the run that the user started"
    HANDED_OVER = "the run that a standby training made, and has logged no metric to"
    EARLIER = "a run of ours that has ended, opened again"
    NEW = "a new run"


@dataclass(frozen=True)
class Outer:
    """The innermost training that is open on this thread."""

    run_id: str | None  # None until the store has made the run
    is_standby: bool = False
    owns_run: bool = True
    has_metrics: bool = False


def choose_run(active_run_id: str | None, outer: Outer | None, can_resume: bool) -> RunSource:
    """Return where the run comes from. A standby `outer` is never joined: the caller ends it."""
    if outer and not outer.is_standby and active_run_id in (None, outer.run_id):
        return RunSource.OUTER
    if active_run_id is not None:
        return RunSource.ACTIVE
    if outer and outer.owns_run and not outer.has_metrics:
        return RunSource.HANDED_OVER
    return RunSource.EARLIER if can_resume else RunSource.NEW


def current_target() -> targets.Target:
    """Where MLflow's present settings send a run."""
    uris = mlflow.get_tracking_uri(), mlflow.get_registry_uri()
    return targets.Target(*map(targets.anchored, uris))


class Activation:
    """Makes a run of ours MLflow's active run, so that the user's own calls land in it.

    The store may make the run long after training has begun. Until then, a copy stands in.
    """

    def __init__(self, run: StoredRun, *, is_resumed: bool) -> None:
        # MLflow has a stack of active runs for each thread.
        self._thread = threading.current_thread()
        self._stack = mlflow_fluent.active_run_stack()
        self._ids = [run.info.run_id]
        if not self._stack:
            mlflow_fluent.push_active_run(self._stack, run, is_resumed=is_resumed)

    def replace_with(self, run: StoredRun) -> bool:
        """Returns False on any thread but its own, where nothing can be done."""
        if threading.current_thread() is not self._thread:
            return False
        mlflow_fluent.replace_active_run(self._stack, self._ids[0], run)
        self._ids.append(run.info.run_id)
        return True

    def end(self) -> None:
        for run_id in self._ids:
            mlflow_fluent.pop_active_run(self._stack, run_id)


class Run:
    """Owns the run's position and its journal, and knows who is writing to that.

    Writers that overlap share one journal. Two would race to the store, where the last tag and
    the first param stand.
    """

    _of_copy: ClassVar[dict[RunCopy, "Run"]] = {}
    latest: ClassVar["Run | None"] = None  # that a training has joined

    def __init__(
        self, header: Header, target: targets.Target, catalog: Catalog, copy: RunCopy
    ) -> None:
        uri, registry_uri = target.uris
        self._target, self.catalog, self.copy = target, catalog, copy
        registry = targets.storable(registry_uri) if registry_uri not in (None, uri) else None
        self.header = replace(  # of the run's next journal
            header,
            tracking_uri=targets.storable(uri),
            registry_uri=registry,
            workspace=catalog.workspace,
        )
        self.clock = Clock()
        self.position = Position()
        self.metric_keys, self.param_keys = Keys(), Keys()
        self.pending_activation: Activation | None = None  # its owner's, while a copy stands in
        self.has_undelivered_data = False
        self.is_position_known = header.run_id is None
        self._has_epochs = False
        self._tags_before_epochs: dict[str, str] = {}
        self._left_behind: list[Journal] = []  # by processes that have ended
        self._start_without_writers()

    def _start_without_writers(self) -> None:
        self._pid = os.getpid()
        self.files = RunFiles(self.copy, self.clock.now)
        self._client: QueueingClient | None = None
        self._writers: set[Reporter] = set()
        self._calls_in_progress = 0  # of the script's
        self._is_held_open = False  # for more of them
        # Never held during a write, which a signal handler that leaves may have interrupted.
        self._writers_lock = threading.RLock()
        # Threads that begin together must agree on which of them came first.
        self.lock = threading.RLock()

    @classmethod
    def of(cls, copy: RunCopy, target: targets.Target, catalog: Catalog) -> "Run":
        """For a run that someone else has started: the store need not answer."""
        if (run := cls._of_copy.get(copy)) is None:
            run = cls(catalog.header_for(copy), target, catalog, copy)
            run.position.advance_to(Position.from_tags(copy.tags))
            if copy.stored_id or copy.journals or not copy.is_known:  # else it is being made
                run._adopt_journals(copy.id)
            run = cls._of_copy.setdefault(copy, run)  # another thread may have come first
        return run

    @classmethod
    def started_by_user(cls, active: StoredRun) -> "Run":
        target = current_target()
        catalog = Catalog.of(target.tracking_uri)
        copy = catalog.runs.get(active.info.run_id) or catalog.note_run(active)
        run = cls.of(copy, target, catalog)
        run.catch_up_with(active)
        return run

    @classmethod
    def new(
        cls, extra_tags: Mapping[str, object] | None, name: str | None, start_time: int | None
    ) -> "Run":
        """A run that the store has yet to make, or else the one that `MLFLOW_RUN_ID` names."""
        target = current_target()
        catalog = Catalog.of(target.tracking_uri)
        # `mlflow run` makes the run and names it here; like `start_run`, we take it once.
        run_id = os.environ.pop("MLFLOW_RUN_ID", None) or None
        is_offline_id = bool(run_id and offline_ids.is_one(run_id))
        if run_id:
            effects.read_spool(catalog)
        if run_id and (is_offline_id or offline.is_forced()):
            store_hooks.engage()
            with suppress(MlflowException):
                mlflow.get_run(run_id)  # no sender will say how far the store's run has come
        if run_id and (copy := catalog.runs.get(run_id)) and copy.is_known:
            run = cls.of(copy, target, catalog)
            run.is_position_known = copy.stored_id is None  # another process may have moved it
            return run
        experiment_id = mlflow_fluent.chosen_experiment_id()
        experiment_name = store_hooks.experiment_name(experiment_id)
        if experiment_id is None:
            experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or None
            experiment_id = None if experiment_name else os.environ.get("MLFLOW_EXPERIMENT_ID")
        context = public_settings(mlflow_fluent.context_tags())
        run_tags = tags.as_text(context | tags.of_autologging(extra_tags))
        header = Header(
            tracking_uri="",
            run_key=str(run_id) if is_offline_id else offline_ids.new_key(),
            run_name=name or run_tags.get("mlflow.runName") or mlflow_fluent.random_run_name(),
            start_time=start_time or Clock().now(),
            run_id=None if is_offline_id else run_id,
            tags=run_tags | ({offline_ids.RUN_TAG: str(run_id)} if is_offline_id else {}),
            experiment_id=experiment_id or None,
            experiment_name=experiment_name,
        )
        run = cls(header, target, catalog, catalog.add_run(header))
        cls._of_copy[run.copy] = run
        if run_id:
            run._adopt_journals(run_id)
        return run

    def _adopt_journals(self, run_id: str) -> None:
        """What a crashed process left comes first, or it would later overwrite what is newer."""
        with suppress(OSError):
            self._left_behind = [
                journal
                for journal in waiting.journals_of(run_id)
                if self.catalog.is_destination_of(journal) and not journal.is_being_written()
            ]
            self.position.advance_to(position_in(self._left_behind))
            if self._left_behind:
                self.header.after = self.header.after or self._left_behind[-1].name

    def catch_up_with(self, stored: StoredRun) -> None:
        """Take in the run's id, and what other processes logged to it."""
        self.header.run_id, self.is_position_known = self.copy.stored_id, True
        self.position.advance_to(Position.from_tags(stored.data.tags))
        self.position.advance_to(guesses.position_in_store(stored))
        self._has_epochs |= stored.data.tags.get(tags.AXIS) == "epoch"
        self._tags_before_epochs = guesses.tags_before_epochs(stored)

    def axis_tags(self, axis: Axis) -> Tags:
        """Note a training's axis. Epochs outrank steps, whichever reaches the store first."""
        self._has_epochs |= axis == "epoch"
        if self._has_epochs:
            values = {tags.AXIS: "epoch", **self._tags_before_epochs}
            return Tags(time=self.clock.now(), values=values)
        return Tags(time=self.clock.now(), values={tags.AXIS: "step"}, if_absent=True)

    def _own_lock(self) -> "threading.RLock":
        if self._pid != os.getpid():  # the writers of the process that forked this one are not ours
            self._start_without_writers()
        return self._writers_lock

    def _open_client(self, reporter: Reporter, ends_run: bool) -> QueueingClient:
        if self._client is None:
            header = replace(self.header, ends_run=ends_run, run_id=self.copy.stored_id)
            self._client = QueueingClient(
                header, self._target, self.clock, reporter, self._left_behind, self._on_open
            )
            journal = self._client.journal
            self.catalog.follow(journal, self.copy)
            journal.on_write = partial(effects.apply, self.catalog, self.copy, journal)
            self.header.after, self._left_behind = journal.name, []
        return self._client

    def _on_open(self, stored: StoredRun) -> None:
        self.catalog.note_opened(self.copy, stored)
        mlflow_store.forget_artifact_repository(stored.info.run_id)

    def join(self, writer: Reporter, *, ends_run: bool) -> tuple[QueueingClient, bool]:
        """Add a writer, known by its reporter. Returns the client, and whether it is the first."""
        store_hooks.engage()
        Run.latest, self.copy.is_recorded = self, True
        mlflow_store.forget_artifact_repository(self.copy.id)
        with self._own_lock():
            is_first = not self._writers
            client = self._open_client(writer, ends_run)
            self._writers.add(writer)
            return client, is_first

    @contextmanager
    def written_by_script(self, reporter: Reporter) -> Iterator[QueueingClient]:
        """For one call. The journal then stays open until the run ends, or until `let_go`."""
        with self._own_lock():
            client = self._open_client(reporter, ends_run=False)
            self._calls_in_progress += 1
        try:
            yield client
        finally:
            with self._writers_lock:
                self._calls_in_progress -= 1
                self._is_held_open = True

    def _take_unused_client(self) -> QueueingClient | None:
        if self._writers or self._calls_in_progress or self._is_held_open:
            return None
        client, self._client = self._client, None
        return client

    def let_go(self, reporter: Reporter, patience: float) -> None:
        """The script has no more to write. Close the journal, unless a training needs it."""
        with self._own_lock():
            self._is_held_open = False
            client = self._take_unused_client()
        if client:
            self.has_undelivered_data = not client.close(reporter, patience)

    def leave(self, writer: Reporter, patience: float, models: Sequence[str] = ()) -> None:
        """Remove a writer, and wait for delivery. The last one closes the journal."""
        with self._writers_lock:
            if writer not in self._writers or (client := self._client) is None:
                return  # a signal handler has left for it meanwhile
            self._writers.remove(writer)
            self._is_held_open &= self.copy.status == "RUNNING"
            is_last = self._take_unused_client() is not None
        self.has_undelivered_data = not (
            client.close(writer, patience) if is_last else client.leave(writer, patience, models)
        )
