"""Whether a store answers, and the calls that must not hang when it does not."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar, TypeVar

from .. import offline
from ..faults import describe
from ..upstream import mlflow_store, store_hooks
from . import failures, targets
from .background import BackgroundJob, Wakeup
from .failures import Failure

T = TypeVar("T")

SECONDS_BEFORE_PROBE = 2.0
SECONDS_TO_ANSWER = 5.0
SECONDS_TO_COME_BACK = 30.0
PAUSES_IN_A_BLIP = (0.1, 0.2, 0.4, 0.8)
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0


class NoAnswer(Exception):
    """A request failed on its way, and may or may not have been carried out."""


class StoreHealth:
    """Knows whether one store is away, and asks it until it is back."""

    _all: ClassVar[dict[tuple[str, int], "StoreHealth"]] = {}

    @classmethod
    def of(cls, tracking_uri: str) -> "StoreHealth":
        key = tracking_uri, os.getpid()  # a forked process lacks its parent's threads
        return cls._all.get(key) or cls._all.setdefault(key, cls(tracking_uri))

    def __init__(self, tracking_uri: str) -> None:
        self._uri = tracking_uri
        self.why_away: str | None = None
        self._when_back: deque[Callable[[], None]] = deque()
        self._is_watching = threading.Lock()

    @property
    def is_away(self) -> bool:
        return self.why_away is not None

    def call(self, request: Callable[[], T], *, may_repeat: bool) -> T:
        """Make a request, and wait for as long as the store answers others. Raises `NoAnswer`."""
        pauses = iter(PAUSES_IN_A_BLIP)
        while True:
            task = self._wait_for(request)
            # Judged before it is raised here, where an error in hand would replace its causes.
            if task.error is None or not failures.is_on_the_way(task.error):
                if offline.is_forced():
                    self.why_away = None
                return task.result()
            is_safe = may_repeat or failures.is_rate_limit(task.error)
            is_expected = self.is_away or offline.is_forced()
            if not is_safe or is_expected or (pause := next(pauses, None)) is None:
                self.check()
                raise NoAnswer(describe(task.error)) from task.error
            time.sleep(pause)

    def _wait_for(self, request: Callable[[], T]) -> BackgroundJob[T]:
        def send() -> T:
            with mlflow_store.single_attempts(), store_hooks.bypassed(self._uri):
                return request()

        wakeup = Wakeup()
        task = BackgroundJob(send, wakeup)
        while not task.is_done:
            if not wakeup.wait(SECONDS_BEFORE_PROBE) and not self._answers(wakeup, unless=task):
                raise NoAnswer(self.why_away)
        return task

    def check(self) -> bool:
        """Ask the store now, unless it is known to be away. Returns whether it answers."""
        return not self.is_away and self._answers(Wakeup())

    def check_again(self) -> bool:
        if self._answers(Wakeup()):
            self.why_away = None
        return not self.is_away

    def _answers(self, wakeup: Wakeup, unless: BackgroundJob[T] | None = None) -> bool:
        probe = BackgroundJob(partial(self._probe, SECONDS_TO_ANSWER), wakeup)
        deadline = time.monotonic() + SECONDS_TO_ANSWER
        while not (probe.is_done or (unless and unless.is_done)):
            if not wakeup.wait(max(deadline - time.monotonic(), 0)):
                break
        if unless and unless.is_done:
            return True
        why = probe.result() if probe.is_done else f"no answer in {SECONDS_TO_ANSWER:.0f} s"
        if why:
            self.why_away = why
            self._start_watching()
        return why is None

    def _probe(self, seconds: float) -> str | None:
        """Returns why the store counts as away. A refusal is an answer too."""
        if targets.is_local(self._uri):
            is_locked = targets.is_locked(self._uri, 0.8 * seconds)  # in time to say why
            return "the database is locked" if is_locked else None
        try:
            with mlflow_store.single_attempts(seconds):
                mlflow_store.open_store(self._uri).get_experiment("0")
        except Exception as error:
            if failures.classify(error) is not Failure.REFUSED:
                return describe(error)
        return None

    def when_back(self, work: Callable[[], None]) -> None:
        """One at a time, so that a long outage does not end in a rush of requests."""
        self._when_back.append(work)
        self._start_watching()

    def _start_watching(self) -> None:
        if not offline.is_forced() and self._is_watching.acquire(blocking=False):
            with suppress(RuntimeError):  # Python 3.12 starts no thread at exit
                threading.Thread(target=self._watch, name="mlflow-paddle", daemon=True).start()

    def _watch(self) -> None:
        pause = FIRST_PAUSE
        try:
            while self.is_away or self._when_back:
                if self.is_away:
                    time.sleep(pause)
                    pause = min(pause * 2, LONGEST_PAUSE)
                    self.why_away = self._probe(SECONDS_TO_COME_BACK)
                else:
                    self._when_back.popleft()()
        finally:
            self._is_watching.release()
        if self.is_away or self._when_back:  # noted just as this thread was ending
            self._start_watching()
