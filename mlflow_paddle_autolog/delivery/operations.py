"""What each kind of record does to the store."""

import shutil
from collections.abc import Sequence
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Param

from ..faults import describe
from ..internals import mlflow_store
from ..internals.mlflow_store import Point
from . import artifacts, models, stamps
from .destination import Destination
from .failures import Failure, classify, is_rate_limit
from .journal import Journal, JournalError
from .points import MAX_ENTITIES, MAX_TAGS, Arrivals, points_of
from .records import Record

_MAX_PARAMS = 100
_MAX_KEY_LENGTH = 250


class Operations:
    def __init__(self, journal: Journal, destination: Destination) -> None:
        self._journal = journal
        self._to = destination
        self._arrivals: Arrivals | None = None
        self._has_sent_since_asking = False
        self._models_sought: set[str] = set()
        self._refusals: list[str] = []

    def doubt(self, *, about_others: bool = False) -> None:
        """Asking what arrived takes many requests, so the answers are kept while they hold."""
        self._to.in_doubt = True
        if about_others or self._has_sent_since_asking:
            self._arrivals, self._has_sent_since_asking = None, False

    def send(self, records: Sequence[Record]) -> str | None:
        """Send one record, or a run of points and tags. Returns why a part was refused."""
        self._refusals = []
        if records[0]["op"] in ("points", "tags"):
            self._send_points_and_tags(records)
        else:
            getattr(self, f"_send_{records[0]['op']}")(records[0])
        return self._refusals[0] if self._refusals else None

    def _send_points_and_tags(self, records: Sequence[Record]) -> None:
        points: list[Point] = []
        tags: dict[str, str] = {}
        for record in records:
            if record["op"] == "tags":
                tags |= self._tags_to_set(record)
                continue
            key = record.get("model")
            if key and key not in self._to.progress.models and key not in self._models_sought:
                models.link(self._to, key)
                self._models_sought.add(key)
            points += points_of(record, self._to.progress.models)
        if self._to.in_doubt and points:
            self._arrivals = self._arrivals or Arrivals(self._to)
            points = self._arrivals.missing(points)
        items = [*points, *tags.items()]
        size = MAX_ENTITIES if len(tags) <= MAX_TAGS else MAX_TAGS
        for start in range(0, len(items), size):
            self._send_what_is_accepted(items[start : start + size])

    def _tags_to_set(self, record: Record) -> dict[str, str]:
        to = self._to
        must_ask = to.in_doubt and stamps.may_give_way(record)
        run = to.once("run", to.fetch_run) if must_ask else to.opened_run
        return stamps.tags_to_set(record, run.data.tags)

    def _send_what_is_accepted(self, items: Sequence[Any]) -> None:
        """Send params, or points and tags. One bad item costs a batch, so halve to find it."""
        had_sent, self._has_sent_since_asking = self._has_sent_since_asking, True
        try:
            if isinstance(items[0], Param):
                self._to.store.log_batch(self._to.run_id, [], list(items), [])
            else:
                points = [item for item in items if len(item) == 5]
                tags = {item[0]: item[1] for item in items if len(item) == 2}
                mlflow_store.log_batch(self._to.store, self._to.run_id, points, tags)
        except Exception as error:
            if is_rate_limit(error):
                self._has_sent_since_asking = had_sent
            if classify(error) is not Failure.REFUSED:
                raise
            self._to.check_accepts_data()
            if len(items) > 1:
                self._send_what_is_accepted(items[: len(items) // 2])
                self._send_what_is_accepted(items[len(items) // 2 :])
            elif not isinstance(items[0], Param):
                self._refusals.append(f"{items[0][0]!r}: {describe(error)}")
            elif items[0].key not in self._to.fetch_run().data.params:
                self._refusals.append(f"{items[0].key!r}: {describe(error)}")

    def _send_params(self, record: Record) -> None:
        existing = self._to.fetch_run().data.params
        wanted = dict(record["values"])
        if record["fit"] > 1 or record.get("overtaken"):
            for key, value in record["values"].items():
                if existing.get(key, None if record.get("apart") else value) != value:
                    wanted[f"fit_{record['fit']}.{key}"[:_MAX_KEY_LENGTH]] = wanted.pop(key)
        params = [Param(key, value) for key, value in wanted.items() if key not in existing]
        for start in range(0, len(params), _MAX_PARAMS):
            self._send_what_is_accepted(params[start : start + _MAX_PARAMS])

    def _send_dataset(self, record: Record) -> None:
        context = InputTag("mlflow.data.context", record["context"])
        used = DatasetInput(Dataset(**record["dataset"]), [context])
        self._to.store.log_inputs(self._to.run_id, datasets=[used])

    @property
    def _artifact_uri(self) -> str:
        return self._to.opened_run.info.artifact_uri

    def _send_text(self, record: Record) -> None:
        artifacts.upload_text(self._to, self._artifact_uri, record["path"], record["text"])

    def _send_files(self, record: Record) -> None:
        folder = self._journal.staged(record["source"])
        # Transient files are deleted once delivered, or once newer ones replace them.
        if not (folder.is_dir() or record.get("transient")):
            raise JournalError(f"the files for {record['path']!r} are missing from the journal")
        to, is_stamped = self._to, record.get("newest_wins")
        if folder.is_dir() and not (
            is_stamped and stamps.files_are_outdated(record, to.once("run", to.fetch_run).data.tags)
        ):
            artifacts.upload_folder(to, self._artifact_uri, folder, record["path"])
            if is_stamped:
                mlflow_store.log_batch(to.store, to.run_id, [], stamps.of_files(record))
        if record.get("transient"):
            shutil.rmtree(folder, ignore_errors=True)

    def _send_model(self, record: Record) -> None:
        models.create(self._to, record["model"], record["name"], record.get("fit", 1))

    def _send_model_files(self, record: Record) -> None:
        if record["model"] not in self._to.progress.saved_models:
            self._to.progress.saved_models.append(record["model"])
        folder = self._journal.staged(record["source"])
        models.upload(self._to, record["model"], folder, record["step"])

    def _send_register(self, record: Record) -> None:
        models.register(self._to, record["model"], record["name"])

    def _send_status(self, record: Record) -> None:
        # A process that is being killed may get no further than this record.
        if record["status"] == "KILLED":
            models.fail_unfinished(self._to, self._to.progress.models)
        self._to.set_status(record["status"], record["time"])
        self._to.progress.status = record["status"]

    def _send_open(self, record: Record) -> None:
        self._to.learn_experiment_name()

    def _send_leave(self, record: Record) -> None:
        models.settle(self._to, record["models"])

    def _send_close(self, record: Record) -> None:
        self.settle_models()
        self._to.progress.closed = True

    def settle_models(self) -> None:
        models.settle(self._to, self._to.progress.models)

    def end_abandoned(self) -> None:
        """Close for a process that died without saying how its training ended."""
        progress = self._to.progress
        self.settle_models()
        if progress.status == "RUNNING" and self._to.fetch_run().info.status == "RUNNING":
            self._to.set_status("KILLED", progress.last_time)
        progress.closed = True
