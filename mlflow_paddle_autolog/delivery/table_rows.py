"""Adds rows to a table in a run's artifacts, exactly once, and never over rows it cannot read."""

import hashlib
import posixpath
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ..faults import once_per_process
from ..journal import operations as ops
from ..journal import own_files, tables
from ..journal.reader import Journal, JournalError
from ..upstream import mlflow_store
from . import artifacts, run_files
from .destination import Destination

# For one table: the last rows that were being added, the digest of the table with them, and
# `_IS_NEW` if there were no rows before.
_TAG, _IS_NEW = "mlflow.paddle.rows.", "new"


def _waiting(to: Destination, journal: Journal, path: str, due: ops.Files) -> dict[str, Path]:
    """By source: these rows and their neighbours that also wait, so that one upload takes all."""
    found: dict[str, Path] = {}
    for entry in journal.entries(to.progress.needed_from, with_points=False):
        if isinstance(files := entry.operation, ops.Files):
            folder = journal.staged(files.source)
            file = run_files.staged(files, folder).get(path)
            if file and files.adds_rows and not artifacts.damage_to(folder, files.sizes):
                found[files.source] = file
            elif file and due.source in found:
                break
            elif file:
                found.clear()
    return found


def _upload(
    to: Destination, path: str, parts: list[Path], note: tuple[str, str, str] | None
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tables.join(path, parts, joined := Path(scratch, "table"))
        if note:
            tag, last, is_new = note
            intent = f"{last} {own_files.digest_of(joined)} {is_new}".strip()
            mlflow_store.log_batch(to.store, to.run_id, [], {tag: intent})
        to.retries.forget(("file", path))
        run_files.upload(to, {path: joined})


def _upload_beside(to: Destination, path: str, time: int, parts: list[Path]) -> None:
    stem, suffix = posixpath.splitext(path)
    _upload(to, beside := f"{stem}.{time}{suffix}", parts, None)
    once_per_process.warn(
        f"The store does not let the plugin read {path}, so new rows go to files of their own, "
        f"such as {beside}.",
        topic=_TAG,
    )


def _discard(journal: Journal, sources: list[str]) -> None:
    """Their own turn finds nothing to send. The last goes last, since the tag names it."""
    for source in sources:
        journal.discard(source)


def add(to: Destination, journal: Journal, files: ops.Files) -> None:
    if len(staged := run_files.staged(files, journal.staged(files.source))) != 1:
        raise JournalError("rows come in exactly one file")
    [path] = staged
    waiting = _waiting(to, journal, path, files) or {files.source: staged[path]}
    tag, sources = _TAG + hashlib.sha256(path.encode()).hexdigest()[:12], list(waiting)
    last, outcome, is_new = (to.fetch_run().data.tags.get(tag, "") + "  ").split(" ")[:3]
    with ExitStack() as stack:
        try:
            stored = stack.enter_context(run_files.stored(to, path))
        except run_files.Unreadable:
            stored, was_listed = None, tables.is_listed(path, to.opened_run.data.tags)
            has_earlier_rows = not (last in sources and is_new) if last else was_listed
            if has_earlier_rows:
                _upload_beside(to, path, files.time, [*waiting.values()])
                return _discard(journal, sources)
        if stored and last in sources and outcome == own_files.digest_of(stored):
            arrived = sources.index(last) + 1  # and left no receipt
            _discard(journal, sources[:arrived])
            sources = sources[arrived:]
        elif files.displaces and run_files.moves_aside(to, path, stored):
            stored = None
        if sources:
            parts = [*filter(None, [stored]), *map(waiting.__getitem__, sources)]
            _upload(to, path, parts, (tag, sources[-1], "" if stored else _IS_NEW))
            _discard(journal, sources)
