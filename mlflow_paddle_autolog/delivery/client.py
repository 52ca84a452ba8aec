"""The queueing client: one journal and its sender. Logging appends to it and returns at once."""

import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from mlflow.entities import Run as StoredRun

from ..faults import Reporter
from ..journal import spool
from ..journal.clock import Clock
from ..journal.operations import Files, Header, Leave, ModelFiles
from ..journal.reader import Journal
from ..journal.writer import JournalWriter
from . import targets
from .courier import Outcome
from .progress import Progress
from .sender import Sender

SECONDS_TO_OPEN = 3.5
# A local store cannot be away, but its first use builds the schema.
SECONDS_TO_OPEN_LOCALLY = 60.0

WriteFiles = Callable[[Path], object]  # fills the empty folder that it is given


class QueueingClient:
    def __init__(
        self,
        header: Header,
        target: targets.Target,
        clock: Clock,
        reporter: Reporter,
        left_behind: Sequence[Journal] = (),
    ) -> None:
        """`left_behind` are earlier journals of the run that no process is sending any more."""
        self._target = target
        self._clock = clock
        self._replaceable: dict[str, str] = {}
        self._model_sources: dict[str, str] = {}
        self.journal = JournalWriter(spool.default_folder(), header, clock, reporter)
        self._sender = (
            None if spool.is_offline() else Sender(self.journal, target, reporter, left_behind)
        )

    @property
    def stored_run(self) -> StoredRun | None:
        """The run as it was when opened; None until the store has answered."""
        return self._sender.courier.run if self._sender else None

    def model_id(self, model: str) -> str | None:
        return self._sender.courier.progress.models.get(model) if self._sender else None

    def wait_for_run(self) -> None:
        if self._sender:
            local = targets.is_local(self._target.tracking_uri)
            self._sender.wait_for_run(SECONDS_TO_OPEN_LOCALLY if local else SECONDS_TO_OPEN)

    def log_files(
        self, path: str, write: WriteFiles, *, transient: bool = False, stamp: int | None = None
    ) -> None:
        """With a `stamp`, they replace no files at `path` that have a later one."""
        source, time = self.journal.stage(write), stamp or self._clock.now()
        newest_wins = stamp is not None
        self.journal.append(
            Files(time=time, source=source, path=path, transient=transient, newest_wins=newest_wins)
        )
        if transient:
            if replaced := self._replaceable.get(path):
                shutil.rmtree(self.journal.staged(replaced), ignore_errors=True)
            self._replaceable[path] = source

    def log_model_files(self, model: str, write: WriteFiles, step: int) -> None:
        if self._sender:
            self._sender.hurry()  # while the caller waits for the exporter, the GIL is free
        source = self._model_sources[model] = self.journal.stage(write)
        self.journal.append(
            ModelFiles(time=self._clock.now(), model=model, source=source, step=step)
        )

    def flush(self, patience: float, limit: float = math.inf) -> None:
        if self._sender:
            self._sender.wait_until_sent(patience, limit)

    def close(self, reporter: Reporter, patience: float) -> bool:
        """End the journal, and wait while delivery makes progress. Returns whether it is done."""
        self.journal.close()
        return self._deliver(reporter, patience, None)

    def leave(self, reporter: Reporter, patience: float, models: Sequence[str]) -> bool:
        """As `close`, while others write on. `models` are the keys of the leaver's own."""
        self.journal.append(Leave(time=self._clock.now(), models=list(models)))
        is_done = self._deliver(reporter, patience, self.journal.length())
        if is_done and self._sender:
            self._sender.report_refusal(reporter)
            self._remove_delivered(models, self._sender.courier.progress)
        return is_done

    def _deliver(self, reporter: Reporter, patience: float, end: int | None) -> bool:
        try:
            self.flush(patience)
        finally:
            if not (is_done := self._sender is not None and self._sender.has_sent(end)):
                self._report_leftovers(reporter)
        if self.journal.dropped:
            reporter.warn(
                f"{self.journal.dropped} sets of points were lost: the disk was full, the store "
                "was away and the buffer in memory ran over."
            )
        return is_done

    def _remove_delivered(self, models: Sequence[str], progress: Progress) -> None:
        """A journal that stays open over a sweep of fits must not keep a copy of each model."""
        for key in self._model_sources.keys() & models:
            if key in progress.settled_models and key not in progress.failed_models:
                shutil.rmtree(self.journal.staged(self._model_sources[key]), ignore_errors=True)

    def _report_leftovers(self, reporter: Reporter) -> None:
        journal, sender = self.journal, self._sender
        if sender and sender.outcome in (Outcome.REFUSED, Outcome.BLOCKED):
            sender.report_refusal(reporter)
            return
        why = sender.courier.retries.last_error if sender else "MLFLOW_PADDLE_OFFLINE is set"
        held = "" if journal.is_durable else " Part of it lasts only while this process does."
        reporter.warn(
            f"Run {journal.header.run_name!r} is not yet delivered to "
            f"{journal.header.tracking_uri} ({why or 'no answer'}). {journal.disk_usage():,} bytes "
            f"wait in {journal.folder}.{held} Send them with: {journal.sync_command()}"
        )
