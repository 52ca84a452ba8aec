"""Notes what autologging has done, so that `mlflow-paddle run` can say what it has not."""

import enum
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Names a folder, since it may be a child process that trains.
_VARIABLE = "_MLFLOW_PADDLE_RUN_OUTCOMES"


class Outcome(enum.IntEnum):
    TRAINING = enum.auto()
    MODEL = enum.auto()
    CHECKPOINT = enum.auto()
    MIRRORED = enum.auto()
    OWN_INTERVAL = enum.auto()  # the front end logged steps when it liked
    CHOSEN_INTERVAL = enum.auto()  # it did so by `log_every_n_step`
    SAMPLES = enum.auto()
    LOOP = enum.auto()


_noted: set[Outcome] = set()


def note(outcome: Outcome) -> None:
    if outcome not in _noted:
        _noted.add(outcome)
        if folder := os.environ.get(_VARIABLE):
            with suppress(OSError):
                Path(folder, outcome.name).touch()


def has_trained() -> bool:
    return Outcome.TRAINING in _noted


@contextmanager
def watching() -> Iterator[Callable[[], set[Outcome]]]:
    """Yield a function that tells what this process and its children have done in the block."""
    _noted.clear()
    owner, folder = os.getpid(), Path(tempfile.mkdtemp(prefix="mlflow-paddle-run-"))
    os.environ[_VARIABLE] = str(folder)
    try:
        yield lambda: _noted | {each for each in Outcome if (folder / each.name).exists()}
    finally:
        if os.getpid() == owner:  # a forked child leaves the block too
            shutil.rmtree(folder, ignore_errors=True)
