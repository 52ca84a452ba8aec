"""The queueing client: one journal and its sender. Logging appends to it and returns at once."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mlflow.entities import Run as StoredRun

from .. import offline
from ..faults import Reporter
from ..journal import offline_ids, spool
from ..journal.clock import Clock
from ..journal.operations import Header, Leave
from ..journal.reader import Journal, sizes_in
from ..journal.writer import JournalWriter
from . import targets, waiting
from .outage import StoreHealth
from .sender import Sender
from .uploader import UploadState

SECONDS_TO_OPEN = 3.5
# A local store is away only while it is locked, but its first use builds the schema.
SECONDS_TO_OPEN_LOCALLY = 60.0
SECONDS_FOR_EACH_IN_BACKLOG = 2.0

WriteFiles = Callable[[Path], object]  # fills the empty folder that it is given


class _Warning(NamedTuple):
    """Of a journal that was not delivered."""

    journal: JournalWriter
    end: int
    reporter: Reporter
    was_durable: bool

    def covers(self, journal: JournalWriter, reporter: Reporter) -> bool:
        """Whether it is still true, and a warning about `journal` would only repeat it."""
        ours, header = self.journal, journal.header
        is_same_run = header.run_key == ours.header.run_key or not header.has_run
        return (
            (is_same_run or reporter is self.reporter)
            and journal.folder.parent == ours.folder.parent
            and (journal.is_durable or not self.was_durable)
            and waiting.is_unsent(ours, self.end)
        )


class QueueingClient:
    _unfinished: ClassVar[list["QueueingClient"]] = []
    _warnings: ClassVar[list[_Warning]] = []

    def __init__(
        self,
        header: Header,
        target: targets.Target,
        clock: Clock,
        reporter: Reporter,
        left_behind: Sequence[Journal] = (),
        on_open: Callable[[StoredRun], None] = lambda run: None,
    ) -> None:
        """`left_behind` are earlier journals of the run that no process is sending any more."""
        self._target = target
        self._clock = clock
        self._health = StoreHealth.of(target.tracking_uri)
        self._is_offline = offline.is_forced()
        self.journal = JournalWriter(spool.default_folder(), header, clock, reporter)
        self._new_sender = partial(
            Sender, self.journal, target, reporter, left_behind, on_open, self._is_hopeless
        )
        self._sender: Sender | None = None
        self._starting = threading.RLock()
        if offline.is_auto() and self._health.is_away:
            self._health.when_back(self._catch_up)
        else:
            self._start_sending()

    def _start_sending(self) -> None:
        with self._starting:
            if not (self._sender or self._is_offline):
                self._sender = self._new_sender()

    def _catch_up(self) -> None:
        self._start_sending()
        self.flush(SECONDS_FOR_EACH_IN_BACKLOG)

    def _is_hopeless(self) -> bool:
        return offline.is_auto() and not self._health.check()

    @property
    def stored_run(self) -> StoredRun | None:
        """The run as it was when opened; None until the store has answered."""
        return self._sender.uploader.run if self._sender else None

    def model_id(self, model: str) -> str | None:
        return self._sender.uploader.progress.models.get(model) if self._sender else None

    def version_of(self, model: str) -> str | None:
        """The number that a model got in the registry."""
        receipts = self._sender.uploader.progress.versions.copy() if self._sender else {}
        made = offline_ids.of_version(None, f"models:/{offline_ids.of_model(model)}")
        return next((number for key, (_, number) in receipts.items() if key.endswith(made)), None)

    def wait_for_run(self) -> None:
        if self._sender:
            uri = self._target.tracking_uri
            is_at_hand = targets.is_local(uri) and not targets.is_locked(uri)
            self._sender.wait_for_run(SECONDS_TO_OPEN_LOCALLY if is_at_hand else SECONDS_TO_OPEN)

    def stage(self, write: WriteFiles) -> dict[str, Any]:
        """Returns the fields of an operation that uploads what `write` wrote."""
        source = self.journal.stage(write)
        return {"source": source, "sizes": sizes_in(self.journal.staged(source))}

    def hurry(self) -> None:
        """Send what has gathered: the caller is about to wait for a worker, with the GIL free."""
        if self._sender:
            self._sender.hurry()

    def flush(self, patience: float, limit: float = math.inf) -> None:
        if not (offline.is_auto() and self._health.is_away):
            self._start_sending()
            if self._sender:
                self._sender.wait_until_sent(patience, limit)

    def close(self, reporter: Reporter, patience: float) -> bool:
        """End the journal, and wait while delivery makes progress. Returns whether it is done."""
        self.journal.close()
        if not (is_done := self._deliver(reporter, patience, None)) and offline.is_auto():
            self._unfinished.append(self)
        return is_done

    @classmethod
    def send_unfinished(cls, health: StoreHealth, patience: float) -> None:
        """The process is ending: if the store is back, deliver what its outage left behind."""
        for client in cls._unfinished:
            if client._health is health and not client.journal.was_removed():
                if health.is_away and not health.check_again():
                    return
                client.flush(patience)

    def leave(self, reporter: Reporter, patience: float, models: Sequence[str]) -> bool:
        """As `close`, while others write on. `models` are the keys of the leaver's own."""
        self.journal.append(Leave(time=self._clock.now(), models=list(models)))
        is_done = self._deliver(reporter, patience, self.journal.length())
        if is_done and self._sender:
            self._sender.report_refusal(reporter)
        return is_done

    def _deliver(self, reporter: Reporter, patience: float, end: int | None) -> bool:
        try:
            self.flush(patience)
        finally:
            if not (is_done := self._sender is not None and self._sender.has_sent(end)):
                self.report_leftovers(reporter)
        if self.journal.dropped:
            reporter.warn(
                f"{self.journal.dropped} sets of points were lost: the disk was full, the store "
                "was away and the buffer in memory ran over."
            )
        return is_done

    def _follows_open_journal(self) -> bool:
        """As that of a child does, while its parent trains."""
        name = self.journal.header.after
        earlier = Journal(self.journal.folder.with_name(name)) if name else None
        return bool(earlier and earlier.is_being_written())

    def report_leftovers(self, reporter: Reporter) -> None:
        """Say that the run waits in the spool, unless that has been said."""
        journal, sender, header = self.journal, self._sender, self.journal.header
        if sender and sender.outcome in (UploadState.REFUSED, UploadState.BLOCKED):
            sender.report_refusal(reporter)
            return
        if reporter.silent or any(each.covers(journal, reporter) for each in self._warnings):
            return
        self._warnings.append(_Warning(journal, journal.length(), reporter, journal.is_durable))
        if self._is_offline and journal.is_durable and self._follows_open_journal():
            return  # its writer will say so
        why = (sender and sender.uploader.last_error) or self._health.why_away or "no answer"
        what = f"Run {header.run_name!r}" if header.has_run else "What belongs to no run"
        held = "" if journal.is_durable else " Part of it lasts only while this process does."
        reporter.warn(
            f"{what} is not yet delivered to {header.tracking_uri} "
            f"({f'{offline.VARIABLE} is set' if self._is_offline else why}). "
            f"{journal.disk_usage():,} bytes wait in {journal.folder}.{held} "
            f"Send them with: {journal.sync_command()}"
        )
