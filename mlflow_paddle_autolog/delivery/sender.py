"""The thread that delivers a journal while it is being written."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mlflow.entities import Run as StoredRun

from ..faults import Reporter
from ..journal import offline_ids, spool
from ..journal.reader import Journal
from ..journal.writer import JournalWriter
from .background import Wakeup
from .progress import Progress
from .targets import Target
from .uploader import JournalUploader, UploadState

# Sending holds the GIL, and a request costs milliseconds however little it carries. So the
# busier the sender is, the longer it lets points gather.
SHARE_OF_TIME = 0.002
SHORTEST_INTERVAL, LONGEST_INTERVAL = 1.0, 5.0
LONGEST_PAUSE, LONGEST_PAUSE_WHILE_AWAITED = 5.0, 0.5


class Sender:
    def __init__(
        self,
        journal: JournalWriter,
        target: Target,
        reporter: Reporter,
        left_behind: Sequence[Journal],
        on_open: Callable[[StoredRun], None],
        is_hopeless: Callable[[], bool],
    ) -> None:
        """`is_hopeless` is asked whenever a wait has brought no progress for a second."""
        self._journal = journal
        self._is_hopeless = is_hopeless
        self._reporter = reporter
        header = journal.header
        # The script has seen such a run, so it or another process may have made it already.
        is_fresh = header.after is None and offline_ids.RUN_TAG not in header.tags
        self.uploader = JournalUploader(
            journal, target, is_fresh=is_fresh, on_step=self._on_step, on_open=on_open
        )
        # Their run has been resumed, so how they ended is no longer its status.
        self._earlier = [JournalUploader(j, target, sets_status=False) for j in left_behind]
        self._target = target
        self._later: list[JournalUploader] = []
        self.outcome: UploadState | None = None
        self._is_awaited = False
        self._refusals_told: set[str] = set()
        self._blocked_at = -math.inf  # when the last attempt that the store refused began
        self._wakeup = Wakeup()
        self._thread = threading.Thread(target=self._work, name="mlflow-paddle-sender", daemon=True)
        with suppress(RuntimeError):  # Python 3.12 starts no thread at exit
            self._thread.start()

    @property
    def _moved_at(self) -> float:
        return max(uploader.moved_at for uploader in (*self._earlier, self.uploader, *self._later))

    def _deliver(self, closed: bool) -> UploadState:
        self._journal.restore_if_deleted()
        if self.outcome in (None, UploadState.WAITING):
            for uploader in self._earlier:
                uploader.deliver()
        return self.uploader.deliver(retry_refused=closed)

    def _deliver_for_children(self) -> None:
        """Send what processes that were forked from this one wrote to the run, and left behind."""
        family = {self._journal.name}
        for journal in spool.journals(self._journal.folder.parent):
            if journal.name < self._journal.name or not journal.is_readable():
                continue
            if (header := journal.header).after in family and header.run_id and not header.ends_run:
                family.add(journal.name)
                if not journal.is_being_written():
                    self._later.append(JournalUploader(journal, self._target))
                    self._later[-1].deliver(retry_refused=True)

    def _on_step(self, progress: Progress) -> None:
        self._journal.forget_before(progress.needed_from)

    def _work(self) -> None:
        retries = self.uploader.retries
        with self._reporter.guard("to MLflow"):
            while True:
                closed = not self._journal.is_being_written()
                began, tried_at = time.thread_time(), time.monotonic()
                self.outcome = outcome = self._deliver(closed)
                if outcome is UploadState.DELIVERED:
                    with suppress(OSError):
                        self._deliver_for_children()
                    return
                if closed and outcome in (UploadState.REFUSED, UploadState.BLOCKED):
                    return
                self._journal.sync_to_disk()
                if self._journal.is_being_written():
                    self.report_refusal(self._reporter)
                if self._moved_at > tried_at:
                    retries.reset_pauses()
                if outcome is UploadState.BLOCKED:
                    self._blocked_at = tried_at
                    if not self._wakeup.wait(retries.pause_after_refusal()):
                        retries.count_pause_after_refusal()
                elif outcome in (UploadState.CAUGHT_UP, UploadState.REFUSED):
                    interval = (time.thread_time() - began) / SHARE_OF_TIME
                    self._wakeup.wait(min(max(interval, SHORTEST_INTERVAL), LONGEST_INTERVAL))
                else:
                    longest = LONGEST_PAUSE_WHILE_AWAITED if self._is_awaited else LONGEST_PAUSE
                    self._wakeup.wait(retries.next_pause(longest))

    def hurry(self) -> None:
        """Send what has gathered now. A store that is away or refuses is not asked any sooner."""
        if self.outcome is UploadState.CAUGHT_UP:
            self._wakeup.set()

    def report_refusal(self, reporter: Reporter) -> None:
        """Once for the journal, by the first of its writers that is not silent."""
        progress = self.uploader.progress
        what = "this run" if progress.blocked else "part of this run"
        if (problem := progress.problem) and not (reporter.silent or what in self._refusals_told):
            self._refusals_told.add(what)
            reporter.warn(
                f"MLflow refused {what} ({problem}). The data is kept; once the cause is "
                f"mended, send it with: {self._journal.sync_command()}"
            )

    def has_sent(self, end: int | None) -> bool:
        """Whether the store has the whole journal, or has been offered all up to `end`."""
        has_reached_end = end is not None and self.uploader.progress.has_offered(end)
        return has_reached_end or self.outcome is UploadState.DELIVERED

    def wait_for_run(self, seconds: float) -> None:
        self._wait(lambda: self.uploader.run is not None, patience=seconds, limit=seconds)

    def wait_until_sent(self, patience: float, limit: float = math.inf) -> None:
        """Wait for all that has been written, unless `patience` seconds pass with no progress."""
        if not self._journal.is_being_written():
            self._wait(lambda: False, patience, limit)  # the thread ends when it is done
            return
        end = self._journal.length()
        self._wait(lambda: self.has_sent(end), patience, limit)

    def _wait(self, done: Callable[[], bool], patience: float, limit: float) -> None:
        began = asked = time.monotonic()
        self._is_awaited = True
        self._wakeup.set()
        self.uploader.hurry()
        try:
            while self._thread.is_alive() and not done():
                if self._blocked_at >= began and self._journal.is_being_written():
                    return
                time.sleep(0.005)
                now, moved = time.monotonic(), max(began, self._moved_at)
                if now - moved >= patience or now - began >= limit:
                    return
                if now - max(moved, asked) >= 1:
                    if self._is_hopeless():
                        return
                    asked = time.monotonic()
        finally:
            self._is_awaited = False
