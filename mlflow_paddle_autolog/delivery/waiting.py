"""Finds what the spool still holds of a run, and what one journal needs from another."""

from pathlib import Path

from ..journal import offline_ids, spool
from ..journal.reader import Journal
from . import progress
from .failures import DependencyPending


def journals_of(run: str) -> list[Journal]:
    """`run` is a run's id or, since a run that waits may have none yet, its key."""
    readable = [j for j in spool.journals(spool.default_folder()) if j.is_readable()]
    keys = {
        journal.header.run_key
        for journal in readable
        if run in (journal.header.run_key, journal.header.run_id)
        or any(receipts.run_id == run for receipts in progress.load_all(journal))
    }
    return [journal for journal in readable if journal.header.run_key in keys]


def run_id_of(journal: Journal) -> str | None:
    """The id in the store that the journal was written for, once there is one."""
    return journal.header.run_id or progress.load(journal, journal.header.tracking_uri).run_id


def locate(run: str) -> tuple[list[Journal], str | None]:
    """A run's journals and its id, which is None while the store has not made the run."""
    journals = journals_of(run)
    return journals, next(filter(None, map(run_id_of, journals)), None) if journals else run


def is_unsent(journal: Journal, end: int) -> bool:
    """Whether its store has yet to be offered some of what lies before the offset `end`."""
    receipts = progress.load(journal, journal.header.tracking_uri)
    return not (receipts.has_offered(end) or journal.was_removed())


def _makes(journal: Journal, offline_id: str) -> bool:
    if offline_ids.is_one(offline_id) and not offline_id.startswith("m-"):
        return journal.header.run_key == offline_id
    return any(each.makes == offline_id for each in journal.operations(with_points=False))


def wait_for_maker(offline_id: str, folder: Path, target: str, asker: str | None = None) -> None:
    """Raise `DependencyPending` if a journal in `folder` has yet to send what has this id."""
    for journal in filter(Journal.is_readable, spool.journals(folder)):
        if journal.name != asker and _makes(journal, offline_id):
            receipts = progress.load(journal, target)
            is_idle = receipts.offset >= journal.length() and not receipts.lanes
            if not (receipts.closed or is_idle):
                raise DependencyPending(
                    f"it needs {offline_id}, which {journal.name} has yet to send"
                )
