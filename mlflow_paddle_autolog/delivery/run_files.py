"""Uploads a run's files so that none of the plugin's takes the place of one of the script's."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ..journal import operations as ops
from ..journal import own_files
from ..journal.reader import sizes_in
from ..upstream import mlflow_store
from . import artifacts, failures
from .destination import Destination


class Unreadable(Exception):
    """The store may have the file. Some roles may write files, and neither list nor read them."""


def _download(to: Destination, path: str, folder: str) -> Path | None:
    if (is_listed := artifacts.Uploader(to, to.artifact_uri).holds(path)) is False:
        return None
    newest = artifacts.newest_revision(path, to.fetch_run().data.tags)
    repository = mlflow_store.artifact_repository(to.artifact_uri, to.target.tracking_uri)
    try:
        return Path(mlflow_store.download_quietly(repository, newest, folder))
    except Exception as error:
        # Azure ML lists a path whose upload failed.
        is_for_good = not is_listed or artifacts.is_turned_down(error)
        if not is_for_good or failures.classify(error) is failures.Failure.AWAY:
            raise
        raise Unreadable from error


@contextmanager
def stored(to: Destination, path: str) -> Iterator[Path | None]:
    """A copy of the store's file as it was last logged, or None if it has none."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            copy = _download(to, path, scratch)
        except Unreadable:  # a passing error looks the same
            copy = _download(to, path, scratch)
        yield copy


def upload(to: Destination, files: Mapping[str, Path]) -> None:
    artifacts.Uploader(to, to.artifact_uri).send_files(files)


def staged(files: ops.Files, folder: Path) -> dict[str, Path]:
    """By their paths in the run."""
    prefix = f"{files.path}/" if files.path else ""
    return {prefix + name: folder / name for name in sizes_in(folder)}


def _is_ours(to: Destination, digest: str) -> bool:
    return digest in own_files.listed_in(to.fetch_run_once().data.tags)


def _place(to: Destination, path: str, file: Path) -> str | None:
    """Where a file of ours goes. None if the store has it already."""
    if path == (aside := own_files.aside(path)):
        return path
    try:
        with stored(to, path) as there:
            if there is None:
                return path
            digest = own_files.digest_of(there) if there.is_file() else ""
    except Unreadable as error:
        # A run that was there before this journal may hold any file of the script's.
        return path if to.progress.made_run or artifacts.says_absent(error.__cause__) else aside
    if digest == own_files.digest_of(file):
        return None
    return path if _is_ours(to, digest) else aside


def moves_aside(to: Destination, path: str, there: Path | None) -> bool:
    """Copy the store's file aside if it is ours. Returns whether it was."""
    if there is None or not _is_ours(to, own_files.digest_of(there)):
        return False
    upload(to, {own_files.aside(path): there})
    return True


def _make_way(to: Destination, path: str) -> None:
    with suppress(Unreadable), stored(to, path) as there:
        moves_aside(to, path, there)


def send(to: Destination, files: ops.Files, folder: Path) -> None:
    placed = {}
    for path, file in staged(files, folder).items():
        if path in (files.displaces or ()):
            to.retries.once(("aside", path), partial(_make_way, to, path))
        place = partial(_place, to, path, file)
        if free := to.retries.once(("place", path), place) if files.yields else path:
            placed[free] = file
    upload(to, placed)


def have_arrived(to: Destination, files: ops.Files) -> bool:
    lacking = artifacts.Uploader(to, to.artifact_uri, files.path).first_lacking
    return bool(files.sizes) and not any(
        lacking({name: size}) and (not files.yields or lacking({own_files.aside(name): size}))
        for name, size in (files.sizes or {}).items()
    )
