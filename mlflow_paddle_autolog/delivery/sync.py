"""Sends the journals that training left behind."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import mlflow
from mlflow.environment_variables import MLFLOW_REGISTRY_URI

from ..journal.reader import Journal, JournalError
from . import targets
from .courier import Courier, Outcome
from .failures import Failure
from .progress import Progress


@dataclass
class Result:
    outcome: Outcome
    run_id: str | None = None
    detail: str | None = None
    store_is_away: bool = False  # as opposed to failing on this journal alone


def _target(journal: Journal, chosen: str | None) -> targets.Target:
    header = journal.header
    uri = chosen or targets.with_credentials(header.tracking_uri, mlflow.get_tracking_uri())
    registry = MLFLOW_REGISTRY_URI.get()
    if header.registry_uri and targets.storable(uri) == header.tracking_uri:
        registry = targets.with_credentials(header.registry_uri, registry)
    return targets.Target(uri, registry)


@contextmanager
def _tracking_to(uri: str) -> Iterator[None]:
    """A registry in a database looks logged models up in the process's own tracking store."""
    previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(previous)


def sync_journal(
    journal: Journal,
    tracking_uri: str | None = None,
    patience: float = 30,
    on_step: Callable[[Progress], None] = lambda progress: None,
) -> Result:
    """Deliver a journal, giving up after `patience` seconds with no progress."""
    try:
        target = _target(journal, tracking_uri)
        courier = Courier(journal, target, on_step=on_step)
    except JournalError as error:
        if journal.was_removed():
            return Result(Outcome.DELIVERED)
        return Result(Outcome.BLOCKED, detail=f"cannot be read: {error}")
    retries, moved = courier.retries, time.monotonic()
    while True:
        before = retries.progress
        with _tracking_to(target.tracking_uri):
            outcome = courier.deliver(retry_refused=True)
        if retries.progress > before:
            moved = time.monotonic()
            retries.reset_pauses()
        if outcome not in (Outcome.AWAY, Outcome.BUSY) or time.monotonic() - moved >= patience:
            detail = retries.last_error or courier.progress.problem
            is_away = retries.last_failure is Failure.AWAY and courier.run is None
            return Result(outcome, courier.progress.run_id, detail, is_away)
        time.sleep(retries.next_pause(longest=1.0))
