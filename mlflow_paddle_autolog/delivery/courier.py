"""Takes one journal to one store, in order, keeping a receipt after each step."""

import enum
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException

from ..faults import describe
from ..internals import mlflow_store
from ..journal.reader import Entry, Journal
from . import failures, progress
from .destination import Destination
from .dispatch import Dispatcher
from .failures import Failure, classify
from .points import MAX_ENTITIES
from .progress import Progress
from .retries import Retries
from .targets import Target

DAMAGED = "damaged bytes in the journal"


class Outcome(enum.Enum):
    DELIVERED = "delivered"
    CAUGHT_UP = "sent so far; still training"
    REFUSED = "partly refused"
    BLOCKED = "refused"
    AWAY = "store not reached"
    BUSY = "another process is sending it"
    WAITING = "waits for an earlier journal of its run"


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Group the neighbours that can share a request."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        count = entry.operation.batch_size() if entry.operation else None
        if batch and (count is None or size + count > MAX_ENTITIES):
            yield batch
            batch, size = [], 0
        if count is None:
            yield [entry]
        else:
            batch.append(entry)
            size += count
    if batch:
        yield batch


class Courier:
    def __init__(
        self,
        journal: Journal,
        target: Target,
        *,
        is_fresh: bool = False,
        sets_status: bool = True,
        on_step: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self.journal = journal
        self.retries = Retries(is_fresh=is_fresh)
        self._to = Destination(target, journal.header, self.retries, sets_status=sets_status)
        self._dispatcher = Dispatcher(journal, self._to)
        self._on_step = on_step
        self._visited = False

    @property
    def progress(self) -> Progress:
        return self._to.progress

    @property
    def run(self) -> StoredRun | None:
        """The run as it was when opened; None until then."""
        return self._to.opened_run

    def deliver(self, *, retry_refused: bool = False) -> Outcome:
        """Send all that can be sent now. A journal that is wholly delivered is removed."""
        lock = self.journal.sender_lock()
        if not lock.acquire():
            return Outcome.BUSY
        try:
            if self.journal.was_removed():
                return Outcome.DELIVERED
            if self._predecessor_is_waiting():
                return Outcome.WAITING
            self._take_over_receipts()
            with (
                mlflow_store.single_attempts(self.retries.timeout),
                mlflow_store.in_workspace(self.journal.header.workspace),
            ):
                outcome = self._attempt(retry_refused)
            if outcome is Outcome.DELIVERED:
                self.journal.remove()
            return outcome
        finally:
            lock.release()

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
            self._to.progress = saved
            self.retries.note_other_sender(time.time() - saved.saved_at)
            self._visited = False
        if not self._visited:
            self._visited = True
            self.progress.visits += 1
            self.progress.save(self.journal)

    def _attempt(self, retry_refused: bool) -> Outcome:
        # Asked first: a writer that is dead now cannot add to what we are about to read.
        abandoned = not self.journal.is_being_written()
        try:
            self._open_run()
            for batch in self._batches_between(self.progress.offset, self.journal.length()):
                if batch[0].operation and batch[0].operation.retries_refused:
                    self._resend_refused(holds_others_up=True)
                if why := self._send(batch):
                    self.progress.set_aside(batch[0].start, batch[-1].end, why)
                self.progress.offset = batch[-1].end
                self._keep_receipt()
            if retry_refused:
                self._resend_refused(holds_others_up=False)
            if abandoned and not self.progress.closed:
                self._dispatcher.end_abandoned()
                self._keep_receipt()
        except Exception as error:
            return self._note_failure(error)
        if not self.progress.closed:
            return Outcome.CAUGHT_UP
        return Outcome.REFUSED if self.progress.refused else Outcome.DELIVERED

    def _batches_between(self, start: int, end: int) -> Iterator[list[Entry]]:
        return _batches(takewhile(lambda entry: entry.start < end, self.journal.entries(start)))

    def _note_failure(self, error: Exception) -> Outcome:
        self.retries.note_failure(error)
        if self.retries.last_failure is not Failure.REFUSED:
            return Outcome.AWAY
        self.retries.forget_requests()  # later journals no longer wait, and will change the run
        self.progress.blocked = self.retries.last_error
        self.progress.save(self.journal)
        return Outcome.BLOCKED

    def _keep_receipt(self) -> None:
        self.retries.note_receipt()
        self.progress.blocked = None
        self.progress.save(self.journal)
        self._on_step(self.progress)

    def _open_run(self) -> None:
        if self.run is None:
            if self.progress.run_id is None:
                self._borrow_receipts()
            self._to.open_run()
            self._keep_receipt()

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
                self._to.progress = other
                return

    def _resend_refused(self, *, holds_others_up: bool) -> None:
        """Each item gets one more try when a training leaves the journal, and one at its end."""
        for span in list(self.progress.refused):
            if self.retries.was_resent((span[0], holds_others_up)):
                continue
            self.retries.mark_unconfirmed()
            again = [
                (batch[0].start, batch[-1].end, why)
                for batch in self._batches_between(*span[:2])
                if (why := self._send(batch, holds_others_up=holds_others_up))
            ]
            for start, _, _ in again:
                self.retries.mark_resent((start, holds_others_up))
            index = self.progress.refused.index(span)
            if self.progress.closed:
                self._dispatcher.settle_models()  # one may have been made only now
            self.progress.refused[index : index + 1] = again
            self._keep_receipt()

    def _send(self, batch: list[Entry], *, holds_others_up: bool = True) -> str | None:
        """Returns why some of it must be set aside. Raises if the trouble is not this batch's."""
        operations = [entry.operation for entry in batch if entry.operation]
        if not operations:
            return DAMAGED
        first = operations[0]
        self.progress.last_time = max(self.progress.last_time, operations[-1].time)
        try:
            why = self._dispatcher.send(operations)
        except Exception as error:
            failure = classify(error)
            if failure is Failure.AWAY and not (holds_others_up and first.uses_other_service):
                raise
            self.retries.mark_unconfirmed()
            self._to.check_accepts_data()
            if not self.retries.gives_up_on((batch[0].start, holds_others_up), failure):
                raise
            why = f"{first.op.replace('_', ' ')}: {describe(error)}"
        self.retries.forget_requests()
        return why
