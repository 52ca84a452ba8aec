"""Sends the journals that training left behind."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import mlflow
from mlflow.environment_variables import MLFLOW_REGISTRY_URI

from ..journal.reader import Journal, JournalError
from . import progress, targets
from .failures import Failure
from .progress import Progress
from .uploader import JournalUploader, UploadState

_MAY_PASS = (UploadState.AWAY, UploadState.BUSY, UploadState.PENDING)


@dataclass
class SyncResult:
    outcome: UploadState
    receipts: Progress | None = None
    detail: str | None = None
    store_is_away: bool = False  # as opposed to failing on this journal alone
    has_moved: bool = False


def _target(journal: Journal, chosen: str | None) -> targets.Target:
    header = journal.header
    uri = chosen or targets.with_credentials(header.tracking_uri, mlflow.get_tracking_uri())
    registry = MLFLOW_REGISTRY_URI.get()
    if targets.storable(uri) == header.tracking_uri:
        named = header.registry_uri and targets.with_credentials(header.registry_uri, registry)
        registry = named or registry or uri
    return targets.Target(uri, registry)


def _why_unsafe(target: targets.Target) -> str | None:
    """MLflow sends the environment's credentials to any server, and a journal may name any."""
    owner, uri = os.environ.get("MLFLOW_TRACKING_URI", ""), target.tracking_uri
    has_any = any(os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("PASSWORD", "TOKEN"))
    servers = {urlsplit(targets.storable(each))[:2] for each in (owner, uri)}
    if has_any and len(servers) > 1 and all(scheme.startswith("http") for scheme, _ in servers):
        return (
            f"it is for {targets.storable(uri)}, and your credentials are for "
            f"{targets.storable(owner)}. Name its store in MLFLOW_TRACKING_URI or --tracking-uri"
        )
    return None


def sync_journal(
    journal: Journal,
    tracking_uri: str | None = None,
    patience: float = 30,
    on_step: Callable[[Progress], None] = lambda progress: None,
) -> SyncResult:
    """Deliver a journal, giving up after `patience` seconds with no progress."""
    try:
        target = _target(journal, tracking_uri)
        if why := not tracking_uri and _why_unsafe(target):
            return SyncResult(UploadState.BLOCKED, detail=why)
        uploader = JournalUploader(journal, target, leaves_note=True, on_step=on_step)
    except JournalError as error:
        if journal.was_removed():
            return SyncResult(UploadState.DELIVERED)
        return SyncResult(UploadState.BLOCKED, detail=f"cannot be read: {error}")
    retries, began = uploader.retries, time.monotonic()
    before = progress.load(journal, uploader.progress.target).position
    while True:
        tried_at = time.monotonic()
        outcome = uploader.deliver(retry_refused=True)
        if uploader.moved_at > tried_at:
            retries.reset_pauses()
        if outcome not in _MAY_PASS or time.monotonic() - max(began, uploader.moved_at) >= patience:
            receipts = uploader.progress
            is_away = retries.last_failure is Failure.AWAY and uploader.moved_at < began
            has_moved = receipts.visits > 0 and receipts.position != before
            detail = uploader.last_error or receipts.problem
            return SyncResult(outcome, receipts, detail, is_away, has_moved)
        time.sleep(retries.next_pause(longest=1.0))
