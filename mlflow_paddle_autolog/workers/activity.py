"""What Linux says that a process or a thread is doing."""

from pathlib import Path

TICKS_IN_A_SECOND = 100


def state_and_ticks(folder: str) -> tuple[str, int]:
    """Its state, such as "R" for running, and its CPU time so far. `folder` is under /proc."""
    state, *others = Path("/proc", folder, "stat").read_text().rpartition(")")[2].split()
    return state, sum(map(int, others[10:12]))
