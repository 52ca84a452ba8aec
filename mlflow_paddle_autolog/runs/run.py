"""A run as this process knows it. It can be written to before the store has given it an id."""

import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import mlflow
from mlflow.entities import Run as StoredRun

from ..credentials import without_secrets
from ..delivery import targets, waiting
from ..delivery.client import QueueingClient
from ..faults import Reporter
from ..internals import experiment_names, mlflow_fluent, mlflow_store
from ..journal.clock import Clock
from ..journal.operations import Header, Tags
from ..journal.reader import Journal
from . import guesses, tags
from .activation import Activation
from .keys import Keys
from .meanings import Axis
from .position import Position


class Run:
    """Owns the run's position and its journal, and knows who is writing to that.

    Writers that overlap share one journal. Two would race to the store, where the last tag and
    the first param stand.
    """

    latest: ClassVar["Run | None"] = None  # the last one that was joined
    _by_id: ClassVar[dict[str, "Run"]] = {}

    def __init__(self, header: Header, clock: Clock) -> None:
        """The header's URIs and workspace are filled in from MLflow's present settings."""
        uri, registry_uri = mlflow.get_tracking_uri(), mlflow.get_registry_uri()
        self._target = target = targets.Target(uri, None if registry_uri == uri else registry_uri)
        self.header = replace(  # of the run's next journal
            header,
            tracking_uri=targets.storable(uri),
            registry_uri=target.registry_uri and targets.storable(target.registry_uri),
            workspace=mlflow_store.current_workspace(),
        )
        self.clock = clock
        self.position = Position()
        self.metric_keys, self.param_keys = Keys(), Keys()
        self.pending_activation: Activation | None = None  # its owner's, until it is active
        self.has_undelivered_data = False
        self.is_position_known = header.run_id is None
        self._has_epochs = False
        self._tags_before_epochs: dict[str, str] = {}
        self._left_behind: list[Journal] = []  # by processes that have ended
        self._start_without_writers()

    def _start_without_writers(self) -> None:
        self._pid = os.getpid()
        self._client: QueueingClient | None = None
        self._writers: set[Reporter] = set()
        # Never held during a write, which a signal handler that leaves may have interrupted.
        self._writers_lock = threading.RLock()
        # Threads that begin together must agree on which of them came first.
        self.lock = threading.RLock()

    @classmethod
    def started_by_user(cls, active: StoredRun) -> "Run":
        """For MLflow's active run, whose data is at hand: the store need not answer."""
        info = active.info
        if (run := cls._by_id.get(info.run_id)) is None:
            header = Header(
                tracking_uri="",
                run_key=info.run_id,
                run_name=info.run_name or info.run_id,
                start_time=info.start_time,
                run_id=info.run_id,
                tags=dict(active.data.tags),
                experiment_id=info.experiment_id,
                experiment_name=experiment_names.recall(info.experiment_id),
            )
            run = cls(header, Clock())
            run._adopt_journals(info.run_id)
            run = cls._by_id.setdefault(info.run_id, run)  # another thread may have come first
        run.catch_up_with(active)
        return run

    @classmethod
    def new(
        cls, extra_tags: Mapping[str, object] | None, name: str | None, start_time: int | None
    ) -> "Run":
        """A run that the store has yet to make, or else the one that `MLFLOW_RUN_ID` names."""
        experiment_id = mlflow_fluent.chosen_experiment_id()
        experiment_name = experiment_names.recall(experiment_id)
        if experiment_id is None:
            experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or None
            experiment_id = None if experiment_name else os.environ.get("MLFLOW_EXPERIMENT_ID")
        context = without_secrets(mlflow_fluent.context_tags())
        run_tags, clock = tags.as_text(context | tags.of_autologging(extra_tags)), Clock()
        header = Header(
            tracking_uri="",
            run_key=uuid.uuid4().hex,
            run_name=name or run_tags.get("mlflow.runName") or mlflow_fluent.random_run_name(),
            start_time=start_time or clock.now(),
            # `mlflow run` makes the run and names it here; like `start_run`, we take it once.
            run_id=os.environ.pop("MLFLOW_RUN_ID", None) or None,
            tags=run_tags,
            experiment_id=experiment_id or None,
            experiment_name=experiment_name,
        )
        run = cls(header, clock)
        if header.run_id:
            run._adopt_journals(header.run_id)
        return run

    def _adopt_journals(self, run_id: str) -> None:
        """What a crashed process left comes first, or it would later overwrite what is newer."""
        with suppress(OSError):
            self._left_behind = [
                journal
                for journal in waiting.journals_of(run_id)
                if journal.header.tracking_uri == self.header.tracking_uri
                and not journal.is_being_written()
            ]
            for journal in reversed(self._left_behind):
                if isinstance(last := journal.last_mentioning(tags.POSITION), Tags):
                    self.position.advance_to(Position.from_tags(last.values))
                self.position.advance_to(guesses.position_in_journal(journal))
                self.header.after = self.header.after or journal.name

    def catch_up_with(self, stored: StoredRun) -> None:
        """Take in the run's id, and what other processes logged to it."""
        self.header.run_id, self.is_position_known = stored.info.run_id, True
        Run._by_id[stored.info.run_id] = self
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

    def join(self, writer: Reporter, *, ends_run: bool) -> tuple[QueueingClient, bool]:
        """Add a writer, known by its reporter. Returns the client, and whether it is a new one."""
        if self._pid != os.getpid():  # those of the process that forked this one are not ours
            self._start_without_writers()
        Run.latest = self
        with self._writers_lock:
            is_first = self._client is None
            if self._client is None:
                header = replace(self.header, ends_run=ends_run)
                self._client = QueueingClient(
                    header, self._target, self.clock, writer, self._left_behind
                )
                self.header.after, self._left_behind = self._client.journal.name, []
            self._writers.add(writer)
            return self._client, is_first

    def leave(self, writer: Reporter, patience: float, models: Sequence[str] = ()) -> None:
        """Remove a writer, and wait for delivery. The last one closes the journal."""
        with self._writers_lock:
            if writer not in self._writers or (client := self._client) is None:
                return  # a signal handler has left for it meanwhile
            self._writers.remove(writer)
            if is_last := not self._writers:
                self._client = None
        self.has_undelivered_data = not (
            client.close(writer, patience) if is_last else client.leave(writer, patience, models)
        )
