"""What each kind of operation does to the store."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Param

from ..faults import describe
from ..journal import operations as ops
from ..journal import stamps, tables
from ..journal.reader import Journal, JournalError
from ..upstream import mlflow_store
from ..upstream.mlflow_store import Point
from . import artifacts, calls, models, run_files, table_rows, versions
from .destination import Destination
from .failures import Failure, classify, is_rate_limit
from .points import MAX_ENTITIES, MAX_TAGS, STORABLE, has_arrived, points_of

_MAX_PARAMS = 100


def _is_storable(points: ops.Points) -> bool:
    """A store fails on the others in a way that does not name them."""
    return points.step in STORABLE and points.time in STORABLE


class Dispatcher:
    def __init__(self, journal: Journal, destination: Destination) -> None:
        self._journal = journal
        self._to = destination
        self._retries = destination.retries
        self._models_sought: set[str] = set()
        self._refusals: list[str] = []

    def send(self, batch: Sequence[ops.Operation]) -> str | None:
        """Send one operation, or a run of points and tags. Returns why a part was refused."""
        self._refusals = []
        to, operation = self._to, batch[0]
        match operation:
            case ops.Points() | ops.Tags():
                self._send_points_and_tags(batch)
            case ops.Open():
                to.learn_experiment_name()
            case ops.Params():
                self._send_params(operation)
            case ops.DatasetUse():
                context = InputTag("mlflow.data.context", operation.context)
                used = DatasetInput(Dataset(**operation.dataset), [context])
                to.store.log_inputs(to.run_id, datasets=[used])
            case ops.Text():
                artifacts.Uploader(to, to.artifact_uri).send_text(operation.path, operation.text)
            case ops.Files():
                self._send_files(operation)
            case ops.CreateModel():
                models.create(to, operation.model, operation.name, operation.fit)
            case ops.ModelFiles():
                models.upload(to, operation, self._journal.staged(operation.source))
            case ops.Register():
                versions.register(to, operation)
            case ops.Call():
                calls.send(to, operation)
            case ops.Unconfirmed():
                self._retries.note_other_sender(math.inf)
                for retries in to.retries_of_lanes:
                    retries.is_unconfirmed = True
            case ops.Status():
                self._note_status(operation)
            case ops.Leave():
                models.settle(to, operation.models, self._journal)
            case ops.Close():
                self.settle_models()
                to.progress.closed = True
            case ops.Unusable():
                return operation.why
        return self._refusals[0] if self._refusals else None

    def _note_status(self, status: ops.Status) -> None:
        """Whoever sees that a run has ended expects its files, so that waits for the uploads."""
        progress = self._to.progress
        progress.due_status = status.to_record()
        if status.status == "KILLED":
            # A process that is being killed may get no further than this operation.
            models.fail_unfinished(self._to, progress.models.keys() - {*progress.saved_models})
        if status.status in ("KILLED", "RUNNING") or "files" not in progress.lanes:
            self.send_due_status()

    def send_due_status(self) -> None:
        progress = self._to.progress
        if isinstance(status := ops.from_record(progress.due_status or {"op": ""}), ops.Status):
            self._to.set_status(status.status, status.time, status.by_script)
            progress.status = status.status
        progress.due_status = None

    def _send_points_and_tags(self, batch: Sequence[ops.Operation]) -> None:
        points: list[Point] = []
        tags: dict[str, str] = {}
        for operation in batch:
            if isinstance(operation, ops.Tags):
                tags |= self._to.ids.in_values(self._tags_to_set(operation))
            elif isinstance(operation, ops.Points) and not _is_storable(operation):
                self._refusals.append(
                    f"{next(iter(operation.values), '')!r}: its step {operation.step} or its "
                    "time does not fit into 64 bits"
                )
            elif isinstance(operation, ops.Points):
                key = operation.model
                if key and key not in self._models_sought:
                    models.link(self._to, key)
                    self._models_sought.add(key)
                if not operation.again or key in self._to.progress.models:
                    points += points_of(operation, self._to.progress.models)
        if self._retries.is_unconfirmed:
            points = [point for point in points if not has_arrived(self._to, point)]
        items = [*points, *tags.items()]
        size = MAX_ENTITIES if len(tags) <= MAX_TAGS else MAX_TAGS
        for start in range(0, len(items), size):
            self._send_what_is_accepted(items[start : start + size])

    def _tags_to_set(self, tags: ops.Tags) -> dict[str, str]:
        to = self._to
        must_ask = self._retries.is_unconfirmed and stamps.depends_on_run(tags)
        run = to.fetch_run_once() if must_ask else to.opened_run
        found = stamps.tags_to_set(tags, run.data.tags)
        if listed := found.get(tables.LISTING_TAG):  # the writer may not have known the store's
            stored = to.fetch_run_once().data.tags.get(tables.LISTING_TAG, "")
            found[tables.LISTING_TAG] = tables.joined_listing(stored, listed)
        return found

    def _send_what_is_accepted(self, items: Sequence[Any]) -> None:
        """Send params, or points and tags. One bad item costs a batch, so halve to find it."""
        retries, first = self._retries, items[0]
        had_sent, retries.has_sent_since_asking = retries.has_sent_since_asking, True
        try:
            if isinstance(first, Param):
                self._to.store.log_batch(self._to.run_id, [], list(items), [])
            else:
                points = [item for item in items if len(item) > 2]
                tags = {item[0]: item[1] for item in items if len(item) == 2}
                mlflow_store.log_batch(self._to.store, self._to.run_id, points, tags)
        except Exception as error:
            if is_rate_limit(error):
                retries.has_sent_since_asking = had_sent
            if classify(error) is not Failure.REFUSED:
                raise
            self._to.check_accepts_data()
            if len(items) > 1:
                self._send_what_is_accepted(items[: len(items) // 2])
                self._send_what_is_accepted(items[len(items) // 2 :])
            elif not isinstance(first, Param):
                self._refusals.append(f"{first[0]!r}: {describe(error)}")
            elif first.key not in self._to.fetch_run().data.params:
                self._refusals.append(f"{first.key!r}: {describe(error)}")

    def _send_params(self, params: ops.Params) -> None:
        existing = self._to.fetch_run().data.params
        wanted = replace(params, values=self._to.ids.in_values(params.values)).beside(existing)
        if params.by_script:
            clashes = [key for key, value in wanted.items() if existing.get(key, value) != value]
            self._refusals += [f"{key!r}: the run has another value for it" for key in clashes]
        new = [Param(key, value) for key, value in wanted.items() if key not in existing]
        for start in range(0, len(new), _MAX_PARAMS):
            self._send_what_is_accepted(new[start : start + _MAX_PARAMS])

    def _send_files(self, files: ops.Files) -> None:
        to, folder = self._to, self._journal.staged(files.source)
        if files.newest_wins and stamps.files_are_outdated(files, to.fetch_run_once().data.tags):
            return
        if damage := artifacts.damage_to(folder, files.sizes):
            # Later ones have replaced them, or they were delivered and the receipt was lost.
            if folder.is_dir() or not (files.transient or run_files.have_arrived(to, files)):
                raise JournalError(f"the artifact {files.path or '.'!r}: {damage}")
        elif files.adds_rows:
            table_rows.add(to, self._journal, files)
        else:
            run_files.send(to, files, folder)
            if files.newest_wins:
                mlflow_store.log_batch(to.store, to.run_id, [], stamps.of_files(files))

    def settle_models(self) -> None:
        models.settle(self._to, self._to.progress.models, self._journal)

    def end_abandoned(self) -> None:
        """Close for a process that died without saying how its training ended."""
        progress = self._to.progress
        self.settle_models()
        is_open = self._to.header.has_run and progress.status == "RUNNING"
        if is_open and self._to.fetch_run().info.status == "RUNNING":
            self._to.set_status("KILLED", progress.last_time)
        progress.closed = True
