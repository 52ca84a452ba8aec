"""Makes sure that an output folder becomes a run only once."""

from collections.abc import Callable
from dataclasses import dataclass

from ..journal import spool
from ..journal.locks import FileLock
from ..options import Options
from ..runs.reader import find_by_tag
from ..runs.tags import FOLDER
from .lifecycle import Lifecycle


@dataclass
class Imported:
    run: str  # its id or, while it waits in the spool, its name
    is_new: bool
    is_delivered: bool = True

    @classmethod
    def by(cls, training: Lifecycle) -> "Imported":
        run = training.run
        return cls(training.run_id or run.header.run_name, True, not run.has_undelivered_data)


def once(digest: str, options: Options, record: Callable[[Options], Imported]) -> Imported:
    """Call `record`, unless the folder with this digest has a run. One import runs at a time."""
    spool.default_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(spool.default_folder() / "import.lock")
    if not lock.acquire(patience=600):
        raise TimeoutError("Another import is still running.")
    try:
        # Tagged from its start, so that the run is found even while it waits in the spool.
        tags = {**(options.extra_tags or {}), FOLDER: digest}
        if found := find_by_tag(FOLDER, digest):
            return Imported(found[0], False, found[1])
        return record(options.updated({"extra_tags": tags}))
    finally:
        lock.release()
