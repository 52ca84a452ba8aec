"""Takes one journal to one store. Uploads and registrations go beside the metrics."""

import enum
import time
from collections.abc import Callable
from functools import partial

from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException

from ..journal import operations as ops
from ..journal.reader import Journal
from ..upstream import mlflow_store, store_hooks
from . import delivered_runs, destination, failures, progress
from .background import BackgroundJob, Wakeup
from .destination import Destination
from .failures import Failure
from .lanes import Lane
from .progress import Progress
from .retries import Retries
from .targets import Target

SECONDS_BETWEEN_BATCHES = 1.0  # while another lane is at work
# A run ends after its files have arrived, but not after an upload that has stalled for so long.
SECONDS_OF_STALL = 1.0


class UploadState(enum.Enum):
    DELIVERED = "delivered"
    CAUGHT_UP = "sent so far; still training"
    REFUSED = "partly refused"
    BLOCKED = "refused"
    AWAY = "store not reached"
    BUSY = "another process is sending it"
    WAITING = "waits for an earlier journal"
    PENDING = "waits for the registry"


class JournalUploader:
    def __init__(
        self,
        journal: Journal,
        target: Target,
        *,
        is_fresh: bool = False,
        sets_status: bool = True,
        leaves_note: bool = False,
        on_step: Callable[[Progress], None] = lambda progress: None,
        on_open: Callable[[StoredRun], None] = lambda run: None,
    ) -> None:
        self.journal = journal
        self._to = Destination(target, journal, Retries(is_fresh=is_fresh), sets_status=sets_status)
        self._lanes = {
            name: Lane(name, journal, self._destination_for(name, is_fresh), self._keep_receipt)
            for name in ops.LANES
        }
        self._tracking = self._lanes["tracking"]
        self.retries = self._to.retries
        self._on_step, self._on_open = on_step, on_open
        self._wakeup = Wakeup()
        self._visited, self._leaves_note = False, leaves_note

    def _destination_for(self, lane: ops.Lane, is_fresh: bool) -> Destination:
        return self._to if lane == "tracking" else self._to.using(Retries(is_fresh=is_fresh))

    @property
    def progress(self) -> Progress:
        return self._to.progress

    @property
    def run(self) -> StoredRun | None:
        """The run as it was when opened; None until then."""
        return self._to.opened_run

    @property
    def moved_at(self) -> float:
        """When something last arrived, by `time.monotonic`."""
        return max(lane.retries.moved_at for lane in self._lanes.values())

    @property
    def last_error(self) -> str | None:
        return next(filter(None, (lane.retries.last_error for lane in self._lanes.values())), None)

    def hurry(self) -> None:
        """Send what has gathered without waiting for the next turn beside an upload."""
        self._wakeup.set()

    def deliver(self, *, retry_refused: bool = False) -> UploadState:
        """Send all that can be sent now. A journal that is wholly delivered is removed."""
        lock = self.journal.sender_lock()
        if not lock.acquire():
            return UploadState.BUSY
        try:
            if self.journal.was_removed():
                return UploadState.DELIVERED
            if self._predecessor_is_waiting():
                return UploadState.WAITING
            self._take_over_receipts()
            outcome = self._attempt(retry_refused)
            if outcome is UploadState.DELIVERED and self.progress.run_id:
                self._try(self._tracking, self._leave_note)
        finally:
            lock.release()
        if outcome is UploadState.DELIVERED:
            self.journal.remove()  # only now: Windows renames no folder that has an open file
        return outcome

    def _leave_note(self) -> None:
        """One that exists is kept up to date, whoever delivers."""
        spool, to = self.journal.folder.parent, self._to
        if self._leaves_note or delivered_runs.exists(spool, to.run_id):
            note = delivered_runs.Note(to.header, self.progress.target, to.fetch_run())
            delivered_runs.write(spool, note)

    def _predecessor_is_waiting(self) -> bool:
        name = self.journal.header.after
        if not name or not name.replace("-", "").isalnum():
            return False
        earlier = Journal(self.journal.folder.with_name(name))
        if earlier.was_removed() or earlier.folder.is_symlink() or not earlier.is_readable():
            return False
        receipts = progress.load(earlier, self.progress.target)
        if receipts.closed or receipts.blocked:
            return False
        return receipts.run_id is None or not earlier.is_being_written()

    def _take_over_receipts(self) -> None:
        saved = progress.load(self.journal, self.progress.target)
        if saved.visits > self.progress.visits:
            self.progress.become(saved)
            for lane in self._lanes.values():
                lane.retries.note_other_sender(time.time() - saved.saved_at)
            self._visited = False
        if not self._visited:
            self._visited = True
            self.progress.visits += 1
            self.progress.save(self.journal)

    def _attempt(self, retry_refused: bool) -> UploadState:
        # Asked first: a writer that is dead now cannot add to what we are about to read.
        abandoned = not self.journal.is_being_written()
        if self.progress.blocked:
            self._note_blocked()  # more may have been written since
        trouble = self._try(self._tracking, self._open_run) or self._send_lanes()
        if trouble is UploadState.BLOCKED:
            self._note_blocked()
        if trouble is None and retry_refused:
            resend = partial(self._tracking.resend_refused, holds_others_up=False)
            trouble = self._try(self._tracking, resend)
        if trouble is None and abandoned and not self.progress.closed:
            trouble = self._try(self._tracking, self._end_abandoned)
        if trouble is None and self.progress.closed:
            trouble = self._try(self._tracking, partial(destination.remove_duplicates, self._to))
        if trouble or not self.progress.closed:
            return trouble or UploadState.CAUGHT_UP
        return UploadState.REFUSED if self.progress.refused else UploadState.DELIVERED

    def _note_blocked(self) -> None:
        if self.journal.header.has_run:
            self._try(self._tracking, self._tracking.late_tags.note_blocked)

    def _send_lanes(self) -> UploadState | None:
        """Keep the metrics going while other lanes work. One that fails waits for the next call."""
        tasks: dict[ops.Lane, BackgroundJob[UploadState | None]] = {}
        troubles: dict[ops.Lane, UploadState] = {}
        while True:
            for name in [name for name, task in tasks.items() if task.is_done]:
                if trouble := tasks.pop(name).result():
                    troubles[name] = trouble
            upload = tasks.get("files")
            uploads_stalled = self._has_stalled(upload) if upload else "files" in troubles
            trouble = self._try(self._tracking, partial(self._send_tracking, uploads_stalled))
            # What waits for another journal may be waiting, in turn, for an upload of this one.
            for name in ops.LANES[1:] if trouble in (None, UploadState.WAITING) else ():
                if name not in tasks and name not in troubles and (end := self.progress.due(name)):
                    work = partial(self._lanes[name].send_until, end)
                    tasks[name] = BackgroundJob(
                        partial(self._try, self._lanes[name], work), self._wakeup
                    )
            if not tasks:
                return trouble or next(iter(troubles.values()), None)
            self._wakeup.wait(SECONDS_BETWEEN_BATCHES / (4 if self.progress.due_status else 1))

    def _has_stalled(self, upload: BackgroundJob[UploadState | None]) -> bool:
        moved_at = max(upload.began_at, self._lanes["files"].retries.moved_at)
        return time.monotonic() - moved_at > SECONDS_OF_STALL

    def _send_tracking(self, uploads_stalled: bool) -> None:
        self._tracking.send_tracking()
        if self.progress.due_status and (uploads_stalled or "files" not in self.progress.lanes):
            self._tracking.dispatcher.send_due_status()
            self._tracking.keep_receipt()

    def _try(self, lane: Lane, work: Callable[[], None]) -> UploadState | None:
        """Returns what stopped the work, if anything did."""
        try:
            with (
                mlflow_store.single_attempts(lane.retries.timeout),
                store_hooks.bypassed(self._to.target.tracking_uri),
            ):
                mlflow_store.in_workspace(self.journal.header.workspace, work)
        except failures.DependencyPending as error:
            lane.retries.last_error = str(error)
            self.progress.save(self.journal)
            return (
                UploadState.PENDING
                if isinstance(error, failures.VersionPending)
                else UploadState.WAITING
            )
        except Exception as error:
            lane.retries.note_failure(error)
            if lane.retries.last_failure is not Failure.REFUSED:
                return UploadState.AWAY
            lane.retries.forget_requests()  # later journals no longer wait, and will change the run
            self.progress.blocked = lane.retries.last_error
            self.progress.save(self.journal)
            return UploadState.BLOCKED
        return None

    def _keep_receipt(self) -> None:
        self.progress.blocked = None
        self.progress.save(self.journal)
        self._on_step(self.progress)

    def _end_abandoned(self) -> None:
        self._tracking.dispatcher.end_abandoned()
        self._tracking.keep_receipt()

    def _open_run(self) -> None:
        if self.run is None and self.journal.header.has_run:
            if self.progress.run_id is None:
                self._borrow_receipts()
            self._to.open_run(self._on_open)
            self._tracking.keep_receipt()

    def _borrow_receipts(self) -> None:
        """Carry on from what went to another URI, if that was this store by another name."""
        for other in progress.load_all(self.journal):
            self.progress.experiment_name = self.progress.experiment_name or other.experiment_name
            if other.run_id is None or other.target == self.progress.target:
                continue
            try:
                self._to.store.get_run(other.run_id)
            except MlflowException as error:
                if not failures.is_missing(error):
                    raise
            else:
                other.target, other.visits = self.progress.target, self.progress.visits
                self.progress.become(other)
                return
