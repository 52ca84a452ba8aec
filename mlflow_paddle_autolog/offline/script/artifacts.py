"""What MLflow gets in the place of the artifact repository of a run or a model."""

import re
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST
from mlflow.store.artifact.artifact_repo import ArtifactRepository, verify_artifact_path

from ... import offline
from ...delivery.failures import DependencyPending
from ...delivery.outage import NoAnswer
from ...journal import offline_ids, tables
from ...journal.operations import ModelFiles
from ...journal.reader import sizes_in
from ...upstream import callers, store_hooks
from ..local import effects
from ..local.copies import ArtifactOwner, RunCopy, run_of
from ..local.files import joined
from .session import SECONDS_FOR_BACKLOG, Session, reporter

T = TypeVar("T")
Open = Callable[[str], Any]

_RUNS_URI = re.compile(r"(?<=^runs:/)\w+")
# `was_shown` tells the paths that this thread's `log_table` could see. For any other, what it
# uploads has only its new rows.
_table = threading.local()


def _files_at(source: Path) -> tuple[Path, dict[str, int]]:
    """A folder and the sizes of the files in it that `source` names."""
    if source.is_dir():
        return source, sizes_in(source)
    return source.parent, {source.name: source.stat().st_size}


def _copy_files(source: Path, names: list[str], folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, folder / name)


class _Artifacts(ArtifactRepository):
    def __init__(
        self, open_real: Open, uri: str, tracking_uri: str, owner: ArtifactOwner, path: str
    ) -> None:
        super().__init__(uri)
        self.tracking_uri = tracking_uri
        self._open_real, self._owner, self._path = open_real, owner, joined(path)
        self._real: Any = None

    @property
    def _session(self) -> Session:
        return Session.of(self.tracking_uri)

    def _ask(self, request: Callable[[Any], T]) -> T:
        if self._real is None:
            uri = self._session.ids.in_text(self.artifact_uri)
            if uri.startswith(offline_ids.SCHEME):
                raise DependencyPending(f"it does not have {self._owner.id}")
            self._real = self._open_real(uri)
        return request(self._real)

    def _send(self, request: Callable[[Any], T]) -> T:
        return self._session.call(partial(self._ask, request))

    def _insist(self, what: str, request: Callable[[Any], T]) -> T:
        """For what only the store can do."""
        owner = self._owner
        try:
            return self._send(request)
        except (NoAnswer, DependencyPending) as error:
            # For `runs:/<id>/model` MLflow asks the run first, and only then its models.
            copies = [owner, *owner.outputs] if isinstance(owner, RunCopy) else [owner]
            is_waiting = any(copy.waits() for copy in copies)
            if offline.covers_script() or is_waiting or callers.is_logging_table():
                raise self._session.unavailable(what, error) from error
        with store_hooks.bypassed():
            return self._ask(request)  # with MLflow's own patience

    def _is_behind(self) -> bool:
        """Whether the store is away, or lacks something that was logged here."""
        owner, run = self._owner, run_of(self._owner)
        return self._session.is_offline or owner.waits() or bool(run and run.waits())

    def log_artifact(self, local_file: str, artifact_path: str | None = None) -> None:
        was_shown = vars(_table).pop("was_shown", None)
        path = joined(self._path, artifact_path, Path(local_file).name)
        is_table = was_shown and path.endswith(tables.SUFFIXES) and callers.is_logging_table()
        if is_table and not was_shown(path):
            self._journal(local_file, artifact_path, adds_rows=True)
        else:
            self._log("log_artifact", local_file, artifact_path)

    def log_artifacts(self, local_dir: str, artifact_path: str | None = None) -> None:
        self._log("log_artifacts", local_dir, artifact_path)

    def _log(self, method: str, source: str, artifact_path: str | None) -> None:
        index, path, sizes = self._owner.files, joined(self._path, artifact_path), {}
        self._owner.is_written_here = True
        with suppress(OSError):  # MLflow has its own words for that
            sizes = _files_at(Path(source))[1]
        if not self._is_behind():
            with index.uploading(path, sizes) as is_free, suppress(NoAnswer, DependencyPending):
                if is_free:
                    return self._send(methodcaller(method, source, artifact_path))
        self._journal(source, artifact_path)

    def _journal(self, source: str, artifact_path: str | None, adds_rows: bool = False) -> None:
        verify_artifact_path(artifact_path)
        owner, path, session = self._owner, joined(self._path, artifact_path), self._session
        folder, sizes = _files_at(Path(source))
        write, was_behind = partial(_copy_files, folder, list(sizes)), self._is_behind()
        with session.writing_to(run := session.run_of(run_of(owner))) as client:
            if adds_rows:
                run.files.add_rows(client, path, write)
            elif isinstance(owner, RunCopy):
                # A file that is logged again and again takes room on the disk only once.
                slot = f"script {joined(path, *sizes)}" if len(sizes) == 1 else None
                run.files.log_scripts(client, path, write, slot)
            else:
                files = ModelFiles(
                    time=session.clock.now(),
                    model=offline_ids.model_key(owner.offline_id),
                    step=0,
                    path=path or None,
                    by_script=True,
                    **client.stage(write),
                )
                client.journal.append(files)
        if not was_behind:
            client.flush(SECONDS_FOR_BACKLOG)

    def _list_for_table(self, path: str | None) -> list[FileInfo]:
        """What `log_table` finds here, it reads and uploads again with the new rows."""
        index = self._owner.files
        held = index.listing(joined(self._path, path))
        if not (self._is_behind() or any(map(index.is_waiting, held))):
            with suppress(NoAnswer, DependencyPending):
                stored = self._send(methodcaller("list_artifacts", path))
                own = set(filter(index.is_own, held))
                _table.was_shown = lambda name: name not in own
                return [info for info in stored if info.path not in own]
        _table.was_shown = lambda name: False
        return []

    def list_artifacts(self, path: str | None = None) -> list[FileInfo]:
        owner, session, folder = self._owner, self._session, joined(self._path, path)
        if isinstance(owner, RunCopy) and callers.is_logging_table():
            return self._list_for_table(path)
        if owner.files.has_content(folder):
            return []  # it is a file
        stored: list[FileInfo] | None = None
        ask, what = methodcaller("list_artifacts", path), f"Listing {self.artifact_uri}"
        if not owner.files.is_complete and callers.is_scripts_question():
            stored = self._insist(what, ask)
        elif not (session.is_offline and owner.is_written_here):
            try:
                stored = self._send(ask)
            except (NoAnswer, DependencyPending) as error:
                if not owner.is_written_here:
                    raise session.unavailable(what, error) from error
        is_waiting = any(map(owner.files.is_waiting, owner.files.under(folder)))
        if stored is not None and not (self._is_behind() or is_waiting):
            return stored
        found = {info.path: info for info in stored or ()}
        for name, info in owner.files.listing(folder).items():
            relative = name[len(self._path) :].lstrip("/")
            found[relative] = FileInfo(relative, info.is_dir, info.file_size)
        return [found[name] for name in sorted(found)]

    def _wait_for_rows(self, names: list[str]) -> None:
        """A table whose first rows are in the store and whose last are in the spool."""
        index, session = self._owner.files, self._session
        split = [name for name in names if index.is_waiting(name) and not index.has_content(name)]
        if split and not session.is_offline:
            with session.writing_to(session.run_of(run_of(self._owner))) as client:
                client.flush(SECONDS_FOR_BACKLOG)
        for name in filter(index.is_waiting, split):
            error = session.unavailable(f"Reading {name}", "its last rows are not yet delivered")
            reporter().warn(error.message)  # for a `runs:/` URI, MLflow drops the reason
            raise error

    def download_artifacts(self, artifact_path: str, dst_path: str | None = None) -> str:
        owner, path = self._owner, joined(self._path, artifact_path)
        download = methodcaller("download_artifacts", artifact_path, dst_path)
        self._wait_for_rows(names := owner.files.under(path))
        if any(map(owner.files.has_content, names)):
            if not (self._is_behind() or any(map(owner.files.is_waiting, names))):
                with suppress(NoAnswer, DependencyPending):
                    return self._send(download)
            return super().download_artifacts(artifact_path, dst_path)
        if not (names or owner.stored_id) and owner.waits():
            raise MlflowException(f"{owner.id} has no artifact {path!r}.", RESOURCE_DOES_NOT_EXIST)
        try:
            return self._insist(f"Downloading {self.artifact_uri}/{artifact_path or ''}", download)
        except MlflowException as error:
            if names and error.error_code == "TEMPORARILY_UNAVAILABLE":
                reporter().warn(error.message)  # for a `runs:/` URI, MLflow drops the reason
            raise

    def _download_file(self, remote_file_path: str, local_path: str) -> None:
        if not self._owner.files.copy_out(joined(self._path, remote_file_path), local_path):
            self._insist(
                f"Downloading {self.artifact_uri}/{remote_file_path}",
                lambda real: real._download_file(remote_file_path, local_path),
            )

    def delete_artifacts(self, artifact_path: str | None = None) -> None:
        if self._is_behind():
            raise self._session.unavailable("delete_artifacts", "the spool cannot hold a deletion")
        self._insist("delete_artifacts", methodcaller("delete_artifacts", artifact_path))
        self._owner.files.forget(joined(self._path, artifact_path))


def artifact_repository(open_real: Open, uri: str, tracking_uri: str) -> Any:
    if not isinstance(uri, str):
        return open_real(uri)
    session = Session.of(tracking_uri)
    catalog = session.catalog
    if offline_ids.are_in(uri):
        effects.read_spool(catalog)
    if (match := _RUNS_URI.search(uri)) and (copy := catalog.runs.get(match[0])):
        return open_real(_RUNS_URI.sub(copy.id, uri))  # MLflow compares it with the store's
    owner, path = catalog.owner_of_location(uri)
    if owner is None and (match := offline_ids.LOCATION.match(uri)):
        is_model = match["id"].startswith("m-")
        owner = catalog.model(match["id"]) if is_model else catalog.run(match["id"])
    run = run_of(owner)
    is_watched = offline.covers_script() or offline_ids.are_in(uri) or (run and run.is_recorded)
    if owner and is_watched:
        return _Artifacts(open_real, uri, session.uri, owner, path)
    return open_real(uri)
