"""Uploads a run's files so that they destroy nothing: no file of the script's, and no rows."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..internals import mlflow_store
from ..journal import operations as ops
from ..journal import own_files, stamps, tables
from ..journal.reader import Journal, JournalError, sizes_in
from . import artifacts, failures, revisions
from .destination import Destination

# For one table: the last rows that were being added to it, and what it would hold with them.
_ROWS_TAG = "mlflow.paddle.rows."


@contextmanager
def _stored(to: Destination, path: str) -> Iterator[Path | None]:
    """A copy of the store's file as it was last logged, if it has one."""
    is_listed = artifacts.Uploader(to, to.artifact_uri).holds(path)
    with tempfile.TemporaryDirectory() as scratch:
        copy = None
        if is_listed is not False:
            path = revisions.newest(path, to.fetch_run().data.tags)
            repository = mlflow_store.artifact_repository(to.artifact_uri, to.target.tracking_uri)
            try:
                copy = Path(mlflow_store.download_quietly(repository, path, scratch))
            except Exception as error:
                # Where listing is not allowed, a missing file is refused in one of many ways.
                if is_listed or failures.classify(error) is failures.Failure.AWAY:
                    raise
        yield copy


def _send(to: Destination, files: Mapping[str, Path]) -> None:
    artifacts.Uploader(to, to.artifact_uri).send_files(files)


def _staged(files: ops.Files, folder: Path) -> dict[str, Path]:
    prefix = f"{files.path}/" if files.path else ""
    return {prefix + name: folder / name for name in sizes_in(folder)}


def _is_ours(to: Destination, digest: str) -> bool:
    return digest in own_files.listed_in(to.fetch_run_once().data.tags)


def _place(to: Destination, path: str, file: Path) -> str | None:
    """Where a file of ours goes. None if the store has it already."""
    if path == own_files.aside(path):
        return path
    with _stored(to, path) as stored:
        digest = own_files.digest_of(stored) if stored else None
    if digest is None:
        return path
    if digest == own_files.digest_of(file):
        return None
    return path if _is_ours(to, digest) else own_files.aside(path)


def _moves_aside(to: Destination, path: str, stored: Path | None) -> bool:
    """Copy the store's file aside if it is ours. Returns whether it was."""
    if stored is None or not _is_ours(to, own_files.digest_of(stored)):
        return False
    _send(to, {own_files.aside(path): stored})
    return True


def _make_way(to: Destination, path: str) -> None:
    with _stored(to, path) as stored:
        _moves_aside(to, path, stored)


def _send_to_their_places(to: Destination, files: ops.Files, folder: Path) -> None:
    placed = {}
    for path, file in _staged(files, folder).items():
        if path in (files.displaces or ()):
            to.retries.once(("aside", path), partial(_make_way, to, path))
        place = partial(_place, to, path, file)
        if free := to.retries.once(("place", path), place) if files.yields else path:
            placed[free] = file
    _send(to, placed)


def _waiting_rows(to: Destination, journal: Journal, first: ops.Files) -> dict[str, Path]:
    """By source: these rows and those that follow them, so that one upload takes them all."""
    [(path, file)] = _staged(first, journal.staged(first.source)).items()
    found = {first.source: file}
    for entry in journal.entries(_offset_of(to, journal, first), with_points=False):
        if isinstance(later := entry.operation, ops.Files) and later.source != first.source:
            folder = journal.staged(later.source)
            if file_of_later := _staged(later, folder).get(path):
                if not later.adds_rows or artifacts.damage_to(folder, later.sizes):
                    break
                found[later.source] = file_of_later
    return found


def _offset_of(to: Destination, journal: Journal, files: ops.Files) -> int:
    entries = journal.entries(to.progress.needed_from, with_points=False)
    return next(entry.start for entry in entries if entry.operation == files)


def _add_rows(to: Destination, journal: Journal, files: ops.Files) -> None:
    """Add rows to the store's table, exactly once."""
    staged = _staged(files, journal.staged(files.source))
    if len(staged) != 1:
        raise JournalError("rows come in exactly one file")
    [path], waiting = staged, _waiting_rows(to, journal, files)
    tag, sources = _ROWS_TAG + hashlib.sha256(path.encode()).hexdigest()[:12], list(waiting)
    last, _, outcome = to.fetch_run().data.tags.get(tag, "").partition(" ")
    with _stored(to, path) as stored, tempfile.TemporaryDirectory() as scratch:
        if stored and last in sources and outcome == own_files.digest_of(stored):
            sources = sources[: sources.index(last) + 1]  # they arrived, and left no receipt
        else:
            joined = Path(scratch, "table")
            before = None if files.displaces and _moves_aside(to, path, stored) else stored
            tables.join(path, [*filter(None, [before]), *waiting.values()], joined)
            intent = f"{sources[-1]} {own_files.digest_of(joined)}"
            mlflow_store.log_batch(to.store, to.run_id, [], {tag: intent})
            to.retries.forget(("file", path))
            _send(to, {path: joined})
    # Their own turn finds nothing to send. The last goes last, since the tag names it.
    for source in sources:
        journal.discard(source)


def _has_arrived(to: Destination, files: ops.Files) -> bool:
    lacking = artifacts.Uploader(to, to.artifact_uri, files.path).first_lacking
    return bool(files.sizes) and not any(
        lacking({name: size}) and (not files.yields or lacking({own_files.aside(name): size}))
        for name, size in (files.sizes or {}).items()
    )


def send(to: Destination, journal: Journal, files: ops.Files) -> None:
    folder = journal.staged(files.source)
    if files.newest_wins and stamps.files_are_outdated(files, to.fetch_run_once().data.tags):
        return
    if damage := artifacts.damage_to(folder, files.sizes):
        # Later ones have replaced them, or they were delivered and the receipt was lost.
        if folder.is_dir() or not (files.transient or _has_arrived(to, files)):
            raise JournalError(f"the artifact {files.path or '.'!r}: {damage}")
    elif files.adds_rows:
        _add_rows(to, journal, files)
    else:
        _send_to_their_places(to, files, folder)
        if files.newest_wins:
            mlflow_store.log_batch(to.store, to.run_id, [], stamps.of_files(files))
