"""Sends the operations of one lane of a journal, in order, keeping a receipt after each step."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from ..faults import describe
from ..journal import operations as ops
from ..journal.reader import Entry, Journal
from . import failures
from .destination import Destination
from .dispatch import Dispatcher
from .failures import Failure, classify
from .late_tags import LateTags
from .points import MAX_ENTITIES

DAMAGED = "damaged bytes in the journal"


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


def _uses_other_service(operation: ops.Operation) -> bool:
    """The artifact store or the registry, which can be away while tracking is not."""
    return operation.lane != "tracking" and not isinstance(operation, (ops.Leave, ops.Close))


class Lane:
    def __init__(
        self, name: ops.Lane, journal: Journal, to: Destination, on_receipt: Callable[[], None]
    ) -> None:
        self.name = name
        self.retries = to.retries
        self.dispatcher = Dispatcher(journal, to)
        self.late_tags = LateTags(journal, to)
        self._journal, self._to, self._on_receipt = journal, to, on_receipt

    def keep_receipt(self) -> None:
        self.retries.note_receipt()
        self._on_receipt()

    def _batches_between(self, start: int, end: int, **which: bool) -> Iterator[list[Entry]]:
        entries = self._journal.entries(start, **which)
        return _batches(takewhile(lambda entry: entry.start < end, entries))

    def send_tracking(self) -> None:
        """Go through all that has been written, and hand the other lanes what is theirs."""
        progress = self._to.progress
        for batch in self._batches_between(progress.offset, self._journal.length()):
            operation = batch[0].operation
            if operation is None or operation.lane == "tracking":
                is_taken = self._send_or_set_aside(batch)
                progress.offset = batch[-1].end
                self._finish(batch, is_taken)
            else:
                progress.hand_over(operation, batch[0].start, batch[0].end)

    def send_until(self, end: int) -> None:
        """For a later lane: send what it was handed that lies before `end`."""
        progress = self._to.progress
        for batch in self._batches_between(progress.lanes[self.name][0], end, with_points=False):
            if (operation := batch[0].operation) and operation.lane == self.name:
                if operation.retries_refused:
                    self.resend_refused(holds_others_up=True)
                is_taken = self._send_or_set_aside(batch)
                progress.advance(self.name, batch[0].end)
                self._finish(batch, is_taken)
        progress.advance(self.name, end)

    def _send_or_set_aside(self, batch: list[Entry]) -> bool:
        if why := self._send(batch):
            self.late_tags.note_refused(batch)
            self._to.progress.set_aside(batch[0].start, batch[-1].end, why)
        return why is None

    def _finish(self, batch: list[Entry], is_taken: bool) -> None:
        self.keep_receipt()
        if is_taken and isinstance(operation := batch[0].operation, ops.Staged):
            self._journal.discard(operation.source)

    def resend_refused(self, *, holds_others_up: bool) -> None:
        """Each item gets one more try when a training leaves the journal, and one at its end."""
        progress = self._to.progress
        for start, end, _ in sorted(progress.refused, key=lambda span: span[0]):
            if self.retries.was_resent((start, holds_others_up)):
                continue
            self.retries.mark_unconfirmed()
            results = [
                (batch, self._send(batch, holds_others_up=holds_others_up))
                for batch in self._batches_between(start, end)
            ]
            again = [(batch[0].start, batch[-1].end, why) for batch, why in results if why]
            for first, _, _ in again:
                self.retries.mark_resent((first, holds_others_up))
            if progress.closed:
                self.dispatcher.settle_models()  # one may have been made only now
            progress.replace_refused(start, end, again)
            for batch, why in results:
                self._finish(batch, why is None)

    def _send(self, batch: list[Entry], *, holds_others_up: bool = True) -> str | None:
        """Returns why some of it must be set aside. Raises if the trouble is not this batch's."""
        operations = [entry.operation for entry in batch if entry.operation]
        if not operations:
            return DAMAGED
        first, progress = operations[0], self._to.progress
        progress.last_time = max(progress.last_time, operations[-1].time)
        try:
            why = self.dispatcher.send(list(filter(None, map(self.late_tags.still_wanted, batch))))
        except failures.DependencyPending:
            raise
        except Exception as error:
            failure = classify(error)
            if failure is Failure.AWAY and not (holds_others_up and _uses_other_service(first)):
                raise
            if failures.was_held_back(error):
                raise
            self.retries.mark_unconfirmed()
            self._to.check_accepts_data()
            if not self.retries.gives_up_on((batch[0].start, holds_others_up), failure):
                raise
            what = first.method if isinstance(first, ops.Call) else first.op.replace("_", " ")
            why = f"{what}: {describe(error)}"
        self.retries.forget_requests()
        return why
