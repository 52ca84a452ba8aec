"""Makes sure that an output folder becomes a run only once."""

from collections.abc import Callable
from dataclasses import dataclass

import mlflow

from .. import offline
from ..delivery import targets, waiting
from ..delivery.ids import find_in_any_experiment
from ..internals import mlflow_store
from ..journal import spool
from ..journal.locks import FileLock
from ..journal.reader import Journal
from ..options import Options
from ..runs.tags import FOLDER


@dataclass
class Imported:
    run: str  # its id or, while it waits in the spool, its name
    is_new: bool
    is_delivered: bool = True


def once(digest: str, options: Options, record: Callable[[Options], Imported]) -> Imported:
    """Call `record`, unless the folder with this digest has a run. One import runs at a time."""
    spool.default_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(spool.default_folder() / "import.lock")
    if not lock.acquire(patience=600):
        raise TimeoutError("Another import is still running.")
    try:
        # Tagged from its start, so that the run is found even while it waits in the spool.
        tags = {**(options.extra_tags or {}), FOLDER: digest}
        return _find(digest) or record(options.updated({"extra_tags": tags}))
    finally:
        lock.release()


def _find(digest: str) -> Imported | None:
    """The run that was made from the folder with this digest, in the spool or in the store."""
    uri = mlflow.get_tracking_uri()
    for journal in filter(Journal.is_readable, spool.journals(spool.default_folder())):
        header = journal.header
        if header.tags.get(FOLDER) == digest and header.tracking_uri == targets.storable(uri):
            return Imported(waiting.run_id_of(journal) or header.run_name, False, False)
    if offline.is_forced():
        return None
    with mlflow_store.single_attempts(30):
        run = find_in_any_experiment(mlflow_store.open_store(uri), FOLDER, digest)
    return Imported(run.info.run_id, is_new=False) if run else None
