"""Finds what the spool still holds of a run."""

from ..journal import spool
from ..journal.reader import Journal
from . import progress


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
