"""Decides which run a training goes to."""

import enum
from dataclasses import dataclass


class Source(enum.Enum):
    OUTER = "the run of the training that this one is inside"
    ACTIVE = "the run that the user started"
    HANDED_OVER = "the run that a standby training made, and has logged no metric to"
    EARLIER = "a run of ours that has ended, opened again"
    NEW = "a new run"


@dataclass(frozen=True)
class Outer:
    """The innermost training that is open on this thread."""

    run_id: str | None  # None until the store has made the run
    is_standby: bool = False
    owns_run: bool = True
    has_metrics: bool = False


def choose_run(active_run_id: str | None, outer: Outer | None, can_resume: bool) -> Source:
    """Return where the run comes from. A standby `outer` is never joined: the caller ends it."""
    if outer and not outer.is_standby and active_run_id in (None, outer.run_id):
        return Source.OUTER
    if active_run_id is not None:
        return Source.ACTIVE
    if outer and outer.owns_run and not outer.has_metrics:
        return Source.HANDED_OVER
    return Source.EARLIER if can_resume else Source.NEW
