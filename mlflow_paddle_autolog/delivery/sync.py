"""Sends the journals that training left behind."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import mlflow
from mlflow.environment_variables import MLFLOW_REGISTRY_URI

from . import targets
from .courier import Courier, Outcome
from .failures import Failure
from .journal import Journal, JournalError
from .progress import Progress
from .sender import FIRST_PAUSE


@dataclass
class Result:
    outcome: Outcome
    run_id: str | None = None
    detail: str | None = None
    store_is_away: bool = False  # as opposed to failing on this journal alone


def _uris(journal: Journal, chosen: str | None) -> tuple[str, str | None]:
    header = journal.header
    uri = chosen or targets.with_credentials(header.tracking_uri, mlflow.get_tracking_uri())
    registry = MLFLOW_REGISTRY_URI.get()
    if header.registry_uri and targets.storable(uri) == header.tracking_uri:
        registry = targets.with_credentials(header.registry_uri, registry)
    return uri, registry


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
        uri, registry_uri = _uris(journal, tracking_uri)
        courier = Courier(journal, uri, registry_uri, on_step=on_step)
    except JournalError as error:
        if journal.was_removed():
            return Result(Outcome.DELIVERED)
        return Result(Outcome.BLOCKED, detail=f"cannot be read: {error}")
    moved, pause = time.monotonic(), FIRST_PAUSE
    while True:
        headway = courier.headway
        with _tracking_to(uri):
            outcome = courier.deliver(retry_refused=True)
        if courier.headway > headway:
            moved, pause = time.monotonic(), FIRST_PAUSE
        if outcome not in (Outcome.AWAY, Outcome.BUSY) or time.monotonic() - moved >= patience:
            detail = courier.last_error or courier.progress.problem
            is_away = courier.last_failure is Failure.AWAY and courier.run is None
            return Result(outcome, courier.progress.run_id, detail, is_away)
        time.sleep(pause)
        pause = min(pause * 2, 1.0)
