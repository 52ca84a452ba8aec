"""All that delivery remembers between two attempts, and how long it waits between them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

from ..faults import describe
from . import failures
from .failures import Failure

T = TypeVar("T")

FIRST_TIMEOUT = 10.0
FIRST_PAUSE = 0.1
# After this many failures in one spot, from a store that takes other data, the item is set aside.
TRIES = {Failure.REFUSED: 1, Failure.UNCLEAR: 4, Failure.AWAY: 8}
# A refusal can pass (a token is renewed, a run restored), but is not retried for ever.
PAUSES_AFTER_REFUSAL = (30.0, 120.0, 600.0, 3600.0)


class Retries:
    """The retry state of one lane of a journal on its way to one store."""

    def __init__(self, *, is_fresh: bool) -> None:
        # Whether something that we have no receipt for may have arrived all the same.
        self.is_unconfirmed = not is_fresh
        self.may_be_in_flight = False  # a request that was given up on, or a dead sender's
        self.may_create_late = False  # the server, for a request of which we never saw the reply
        self.timeout = FIRST_TIMEOUT
        self.last_failure: Failure | None = None
        self.last_error: str | None = None
        # What the store said that it holds. Asking takes many requests, so answers are kept.
        self.answers: dict[Hashable, object] = {}
        self.has_sent_since_asking = False
        self._done: dict[Hashable, object] = {}
        self._failures: Counter[Hashable] = Counter()
        self._resent: set[Hashable] = set()
        self._pauses = self._pauses_after_refusal = 0
        self.moved_at = -math.inf  # when something last arrived, by `time.monotonic`
        # Since the last receipt. Getting as far as an earlier attempt did is no progress.
        self._furthest: Counter[Hashable] = Counter()

    def _note_reach(self, what: Hashable, reach: int) -> None:
        if reach > self._furthest[what]:
            self._furthest[what], self.moved_at = reach, time.monotonic()

    def note_bytes(self, file: str, sent: int) -> None:
        self._note_reach(("bytes", file), sent)

    def once(self, request: Hashable, send: Callable[[], T]) -> T:
        """Skip a request that an earlier attempt at this operation got through.

        Some operations take many, which a flaky store never lets through in a row.
        """
        if request not in self._done:
            self._done[request] = send()
            self._note_reach("requests", len(self._done))
        return self._done[request]  # type: ignore[return-value]

    def ask(self, question: Hashable, ask: Callable[[], T]) -> T:
        """Ask the store what it holds, unless an earlier answer is still good."""
        if question not in self.answers:
            self.answers[question] = ask()
        return self.answers[question]  # type: ignore[return-value]

    def forget(self, request: Hashable) -> None:
        self._done.pop(request, None)

    def forget_requests(self) -> None:
        self._done.clear()

    def mark_unconfirmed(self) -> None:
        """What was sent last may or may not have arrived."""
        self.is_unconfirmed = True
        if self.has_sent_since_asking:
            self.answers, self.has_sent_since_asking = {}, False

    def note_other_sender(self, seconds_ago: float) -> None:
        self.may_be_in_flight = seconds_ago < FIRST_TIMEOUT
        self.has_sent_since_asking = self.may_create_late = True
        self.forget_requests()
        self.mark_unconfirmed()

    def note_receipt(self) -> None:
        self._furthest.clear()
        self.moved_at, self.last_error = time.monotonic(), None
        self.forget_requests()

    def note_failure(self, error: Exception) -> None:
        self.mark_unconfirmed()
        self.last_error, self.last_failure = describe(error), failures.classify(error)
        if failures.is_timeout(error):
            self.may_be_in_flight = True
            self.timeout *= 2

    def gives_up_on(self, item: Hashable, failure: Failure) -> bool:
        """Count a failure of this item, and tell whether it has had all its tries."""
        spot = item, len(self._done)
        self._failures[spot] += 1
        return self._failures[spot] >= TRIES[failure]

    def was_resent(self, item: Hashable) -> bool:
        return item in self._resent

    def mark_resent(self, item: Hashable) -> None:
        self._resent.add(item)

    def next_pause(self, longest: float) -> float:
        """Seconds to wait for a store that is away. Each pause is twice the last."""
        self._pauses += 1
        return min(FIRST_PAUSE * 2 ** min(self._pauses - 1, 16), longest)

    def pause_after_refusal(self) -> float | None:
        """Seconds until a refused run is tried again. None once it has had all its tries."""
        return next(iter(PAUSES_AFTER_REFUSAL[self._pauses_after_refusal :]), None)

    def count_pause_after_refusal(self) -> None:
        self._pauses_after_refusal += 1

    def reset_pauses(self) -> None:
        self._pauses = self._pauses_after_refusal = 0
