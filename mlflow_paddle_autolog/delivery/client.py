"""The queueing client: each call appends to the journal and returns at once."""

import math
import shutil
import threading
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..faults import Reporter
from . import spool, targets
from .courier import Outcome
from .journal import Journal
from .progress import Progress
from .records import Header, now
from .sender import Sender
from .writer import JournalWriter

SECONDS_TO_OPEN = 3.5
# A local store cannot be away, but its first use builds the schema.
SECONDS_TO_OPEN_LOCALLY = 60.0


class QueueingClient:
    def __init__(
        self,
        header: Header,
        tracking_uri: str,
        registry_uri: str | None,
        reporter: Reporter,
        left_behind: Sequence[Journal] = (),
    ) -> None:
        """The URIs may carry credentials, which stay in memory; the header's carry none.

        The journal stays open until each recording, known by its reporter, has left.
        `left_behind` are earlier journals of the run that no process is sending any more.
        """
        self._uri = tracking_uri
        self._replaceable: dict[str, str] = {}
        self._model_sources: dict[str, str] = {}
        self._users = {reporter}
        self._users_lock = threading.RLock()  # a signal handler may leave, too
        self.journal = JournalWriter(spool.default_folder(), header, reporter)
        self._sender = (
            None
            if spool.is_offline()
            else Sender(self.journal, self._uri, registry_uri, reporter, left_behind)
        )

    @property
    def run(self) -> Any:
        """The run as it was when opened; None until the store has answered."""
        return self._sender.courier.run if self._sender else None

    def model_id(self, model: str) -> str | None:
        return self._sender.courier.progress.models.get(model) if self._sender else None

    def wait_for_run(self) -> None:
        if self._sender:
            local = targets.is_local(self._uri)
            self._sender.wait_for_run(SECONDS_TO_OPEN_LOCALLY if local else SECONDS_TO_OPEN)

    def _append(self, op: str, time: int | None = None, **fields: Any) -> None:
        self.journal.append({"op": op, "time": time or now(), **fields})

    def log_points(self, values: dict[str, float], step: int, time: int, model: str | None) -> None:
        record = {"op": "points", "time": time, "step": step, "values": values}
        if model:
            record["model"] = model
        self.journal.append(record)

    def log_params(self, values: dict[str, str], fit: int, apart: bool, overtaken: bool) -> None:
        self._append("params", values=values, fit=fit, apart=apart, overtaken=overtaken)

    def set_tags(self, values: dict[str, str], *, if_absent: bool = False) -> None:
        self._append("tags", values=values, if_absent=if_absent)

    def log_dataset(self, dataset: dict[str, Any], context: str) -> None:
        self._append("dataset", dataset=dataset, context=context)

    def log_text(self, path: str, text: str) -> None:
        self._append("text", path=path, text=text)

    def log_files(
        self,
        path: str,
        write: Callable[[Path], Any],
        *,
        transient: bool = False,
        newest_wins: bool = False,
    ) -> None:
        """Transient files leave the disk once delivered, or replaced by later ones at `path`.

        With `newest_wins`, they are not sent over what another journal wrote there later.
        """
        source = self.journal.stage(write)
        self._append(
            "files", source=source, path=path, transient=transient, newest_wins=newest_wins
        )
        if transient:
            if replaced := self._replaceable.get(path):
                shutil.rmtree(self.journal.staged(replaced), ignore_errors=True)
            self._replaceable[path] = source

    def create_model(self, name: str, fit: int) -> str:
        key = uuid.uuid4().hex
        self._append("model", model=key, name=name, fit=fit)
        return key

    def log_model_files(self, model: str, write: Callable[[Path], None], step: int) -> None:
        source = self._model_sources[model] = self.journal.stage(write)
        self._append("model_files", model=model, source=source, step=step)

    def register_model(self, model: str, name: str) -> None:
        self._append("register", model=model, name=name)

    def set_status(self, status: str, time: int | None = None) -> None:
        self._append("status", time, status=status)

    def flush(self, patience: float, limit: float = math.inf) -> None:
        if self._sender:
            self._sender.wait_until_sent(patience, limit)

    def join(self, reporter: Reporter) -> bool:
        """False if the journal has been closed."""
        with self._users_lock:
            if self._users:
                self._users.add(reporter)
            return bool(self._users)

    def leave(self, reporter: Reporter, patience: float, models: Sequence[str] = ()) -> bool:
        """Wait for delivery while it makes progress. Returns whether it is done.

        `models` are the keys of those that the recording made.
        """
        with self._users_lock:
            self._users.discard(reporter)
            is_last = not self._users
        # Outside the lock: a signal handler that leaves may have interrupted a write.
        if is_last:
            self.journal.close()
        else:
            self._append("leave", models=list(models))
        end = None if is_last else self.journal.length()
        sender = self._sender
        try:
            self.flush(patience)
        finally:
            if not (is_done := sender is not None and sender.has_sent(end)):
                self._report_leftovers(reporter)
        if sender and is_done and not is_last:
            sender.report_refusal(reporter)
            self._clear_away(models, sender.courier.progress)
        if self.journal.dropped:
            reporter.warn(
                f"{self.journal.dropped} sets of points were lost: the disk was full, the store "
                "was away and the buffer in memory ran over."
            )
        return is_done

    def _clear_away(self, models: Sequence[str], progress: Progress) -> None:
        """A journal that stays open over a sweep of fits must not keep a copy of each model."""
        for key in self._model_sources.keys() & models:
            if key in progress.settled_models and key not in progress.failed_models:
                shutil.rmtree(self.journal.staged(self._model_sources[key]), ignore_errors=True)

    def _report_leftovers(self, reporter: Reporter) -> None:
        journal, sender = self.journal, self._sender
        if sender and sender.outcome in (Outcome.REFUSED, Outcome.BLOCKED):
            sender.report_refusal(reporter)
            return
        why = (
            (sender.courier.last_error or "no answer") if sender else "MLFLOW_PADDLE_OFFLINE is set"
        )
        held = "" if journal.is_durable else " Part of it lasts only while this process does."
        reporter.warn(
            f"Run {journal.header.run_name!r} is not yet delivered to "
            f"{journal.header.tracking_uri} ({why}). {journal.disk_usage():,} bytes wait in "
            f"{journal.folder}.{held} Send them with: {journal.sync_command()}"
        )
