"""Uploads files, and makes sure that the store holds them."""

import filecmp
import math
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime, timezone
from functools import partial
from json import JSONDecodeError
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from ..faults import describe, once_per_process
from ..journal.operations import MAX_KEY_LENGTH
from ..journal.reader import JournalError, sizes_in
from ..upstream import mlflow_store
from . import failures, upload_progress
from .destination import Destination
from .points import MAX_TAGS

REVISIONS = "revisions"
REVISION_TAG = (
    "mlflow.paddle.revision."  # with a path, it names the place of that file's newest content
)
Sizes = Mapping[str, int | None]  # by relative path; None where any size will do

_MOST_TO_READ_BACK = 2**20
# Each cloud's library has exceptions of its own, and Azure ML's is a bare `Exception`.
_EXISTS = re.compile(r"already.?exists|FileExists|precondition.?failed|\b409 Client Error", re.I)
_DENIED = re.compile(r"denied|forbidden|\b403 Client Error", re.I)
_ABSENT = re.compile(r"not.?found|does.not.exist|NoSuchKey|\b404 Client Error", re.I)


def new_revision() -> str:
    return f"{REVISIONS}/{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}"


def revision_tag(path: str) -> str:
    return (REVISION_TAG + re.sub(r"[^\w./ -]", "_", path))[:MAX_KEY_LENGTH].rstrip("/.")


def newest_revision(path: str, run_tags: Mapping[str, str]) -> str:
    """Where the run has the file that was last logged at `path`."""
    return run_tags.get(revision_tag(path), path)


class UploadIncomplete(Exception):
    """The store does not hold a file that it seemed to take."""


class Taken(JournalError):
    """The store has another file at this path, and will not replace it."""


class _CannotList(Exception):
    """Some roles may write files, and not list them."""


def _checked(path: str) -> str:
    if path and (path.startswith("/") or "\\" in path or {"", ".", ".."} & set(path.split("/"))):
        raise JournalError(f"{path!r} is not a plain relative path")
    return path


def _joined(*parts: str) -> str:
    return _checked("/".join(filter(None, parts)))


def damage_to(folder: Path, sizes: Mapping[str, int] | None) -> str | None:
    """How the files differ from what was staged, as after a power cut or a broken copy."""
    found = sizes_in(folder)
    for name, size in (sizes or {}).items():
        if name not in found:
            return f"{name} is missing from the journal"
        if found[name] != size:
            return f"{name} was cut short or changed: it has {found[name]:,} of {size:,} bytes"
    return None if folder.is_dir() else "its files are missing from the journal"


def says_absent(error: BaseException | None) -> bool:
    return bool(_ABSENT.search(str(error)))


def is_turned_down(error: Exception) -> bool:
    """Whether the store says that it lacks a file, or that it may not be read."""
    return says_absent(error) or bool(_DENIED.search(str(error)))


def _is_lasting(error: Exception) -> bool:
    """Whether the store itself turned a read down. A login page is an answer that is no JSON."""
    is_away = failures.classify(error) is failures.Failure.AWAY
    return not (is_away or isinstance(failures.first_cause(error), JSONDecodeError))


@contextmanager
def _as_files(folder: Path, texts: Mapping[str, str] | None) -> Iterator[dict[str, Path]]:
    """A folder's files, and then `texts`, which take the place of its files of those names."""
    with tempfile.TemporaryDirectory() if texts else nullcontext("") as scratch:
        files = {name: folder / name for name in sizes_in(folder) if name not in (texts or ())}
        for name, text in (texts or {}).items():
            files[name] = Path(scratch, posixpath.basename(_checked(name)))
            files[name].write_text(text, encoding="utf-8", errors="replace")
        yield files


@contextmanager
def _named(file: Path, name: str) -> Iterator[Path]:
    """A repository stores a file under its local name."""
    if file.name == name:
        yield file
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (renamed := Path(scratch, name)).symlink_to(file.resolve())
        except OSError:  # on Windows, that takes a privilege
            shutil.copyfile(file, renamed)
        yield renamed


class Uploader:
    """Writes below `path` in the artifacts of one run or model."""

    def __init__(self, to: Destination, location: str, path: str = "") -> None:
        self._to, self._retries = to, to.retries
        self._path = _checked(path)
        self._repository: ArtifactRepository = mlflow_store.artifact_repository(
            location, to.target.tracking_uri
        )
        self._listings: dict[str, Sizes] = {}  # by folder, since the last upload

    def send_files(self, files: Mapping[str, Path]) -> None:
        """Upload to a run, by name. If the store will not replace one, all go to a revision."""
        paths = {_joined(self._path, name) for name in files}
        revised, tags = self._to.progress.revised_files, self._to.opened_run.data.tags
        if paths.isdisjoint(revised):
            with suppress(Taken):
                self._send_files(self._path, files)
                # An earlier journal may have been refused, and have sent readers to a revision.
                outdated = (p for p in paths if newest_revision(p, tags) != p)
                return self._point_at({path: path for path in outdated})
        self._send_revision(files)
        revised += paths.difference(revised)

    def send_text(self, name: str, text: str) -> None:
        with _as_files(Path(os.devnull), {name: text}) as files:
            self.send_files(files)

    def send_in_place(self, folder: Path, texts: Mapping[str, str] | None = None) -> None:
        """Upload to `path` itself, or raise `Taken`."""
        with _as_files(folder, texts) as files:
            self._send_files(self._path, files)

    def _point_at(self, newest: Mapping[str, str]) -> None:
        tags = [(revision_tag(path), place) for path, place in newest.items()]
        for start in range(0, len(tags), MAX_TAGS):
            mlflow_store.log_batch(
                self._to.store, self._to.run_id, [], dict(tags[start : start + MAX_TAGS])
            )

    def _send_revision(self, files: Mapping[str, Path]) -> None:
        folder = self._retries.once("revision", new_revision)
        try:
            self._send_files(_joined(folder, self._path), files)
        except Taken as error:  # by an attempt that was cut off, so the next needs another folder
            self._retries.forget_requests()
            raise UploadIncomplete(str(error)) from None
        paths = [_joined(self._path, name) for name in files]
        self._point_at({path: f"{folder}/{path}" for path in paths})
        once_per_process.warn(
            f"The artifact store does not replace files, so {paths[0]} stays as it was. Newer "
            f"files go to the run's folder {REVISIONS}/, and its tags {REVISION_TAG}* name "
            "the newest.",
            topic=REVISIONS,
        )

    def _send_files(self, folder: str, files: Mapping[str, Path]) -> None:
        by_path = {_joined(folder, name): file for name, file in files.items()}
        for path, file in by_path.items():
            self._retries.once(("file", path), partial(self._send_file, path, file))
        sizes = {path: file.stat().st_size for path, file in by_path.items()}
        try:
            lacking = self._first_unlisted(sizes)
        except _CannotList:
            # One file is enough to show whether the store answered, or something on the way.
            path = min(sizes, key=lambda path: sizes[path] or math.inf)
            is_small = sizes[path] <= _MOST_TO_READ_BACK
            lacking = path if is_small and self._has_same(path, by_path[path]) is False else None
            for each in by_path if lacking else ():
                self._retries.forget(("file", each))
        if lacking is not None:
            self._retries.forget(("file", lacking))
            raise UploadIncomplete(f"the store does not hold {lacking!r} whole")

    def _send_file(self, path: str, file: Path) -> None:
        parent, name = posixpath.split(path)
        self._listings.clear()
        try:
            # The user's full timeout: a server answers only when it has passed a big file on.
            with (
                mlflow_store.single_attempts(),
                _named(file, name) as named,
                self._watching(named, parent),
            ):
                self._repository.log_artifact(str(named), parent or None)
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
            if not (_EXISTS.search(said) or (_DENIED.search(said) and self._holds(path))):
                raise
            refusal = describe(error)
        else:
            return
        if not self._has_same(path, file):  # it is the same if only the reply was lost
            raise Taken(f"the store does not replace {path!r} ({refusal})")

    def _watching(self, file: Path, parent: str) -> AbstractContextManager[None]:
        if (size := file.stat().st_size) <= upload_progress.SMALL_FILE:
            return nullcontext()
        if isinstance(self._repository, LocalArtifactRepository):
            folder = os.path.join(self._repository.artifact_dir, parent)
            measure = upload_progress.into_folder(folder)
        else:
            measure = upload_progress.over_network(size)
        report = partial(self._retries.note_bytes, posixpath.join(parent, file.name))
        return upload_progress.reported(measure, report)

    def _has_same(self, path: str, file: Path) -> bool | None:
        """Whether the store has this content at `path`. None if it does not let us read it."""
        with tempfile.TemporaryDirectory() as scratch:
            try:
                report = partial(self._retries.note_bytes, f"{path} read back")
                with upload_progress.reported(upload_progress.into_folder(scratch), report):
                    copy = mlflow_store.download_quietly(self._repository, path, scratch)
            except Exception as error:
                if not _is_lasting(error):
                    raise
                return False if "RESOURCE_DOES_NOT_EXIST" in str(error) else None
            return filecmp.cmp(file, copy, shallow=False) if os.path.isfile(copy) else None

    def _sizes_listed_in(self, folder: str) -> dict[str, int | None]:
        try:
            listed = self._repository.list_artifacts(folder or None)
        except Exception as error:
            if _is_lasting(error):
                raise _CannotList from error
            raise
        # Azure ML gives each size as -1, and for `model` it also lists what is in `model_2`.
        return {
            posixpath.basename(each.path): None if (each.file_size or 0) < 0 else each.file_size
            for each in listed
            if posixpath.dirname(each.path).endswith(folder) or "/" not in each.path
        }

    def _first_unlisted(self, sizes: Sizes) -> str | None:
        for path, size in sizes.items():
            parent, base = posixpath.split(path)
            if parent not in self._listings:
                self._listings[parent] = self._sizes_listed_in(parent)
            held = self._listings[parent]
            if base not in held or (None not in (size, held[base]) and held[base] != size):
                return path
        return None

    def _holds(self, path: str) -> bool | None:
        try:
            return self._first_unlisted({path: None}) is None
        except _CannotList:
            return None

    def holds(self, name: str) -> bool | None:
        """Whether the store has this file or folder. None if it cannot be listed."""
        return self._holds(_joined(self._path, name))

    def first_lacking(self, sizes: Sizes) -> str | None:
        """The path of the first of these files that the store does not list with its size."""
        by_path = {_joined(self._path, name): size for name, size in sizes.items()}
        try:
            return self._first_unlisted(by_path)
        except _CannotList:
            return next(iter(by_path))
