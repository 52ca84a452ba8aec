"""Notes on the runs that `sync` has taken out of the spool, so that an offline job can resume one.

They lie beside the spool, which holds only what has yet to be sent.
"""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mlflow import entities

from ..journal import offline_ids
from ..journal.operations import Header
from ..journal.reader import open_regular
from ..upstream import mlflow_store

FORMAT_VERSION = 1
DAYS_KEPT, MOST_KEPT = 90, 1000
_INFO = (
    *("run_id", "experiment_id", "user_id", "status", "start_time", "end_time"),
    *("lifecycle_stage", "artifact_uri", "run_name"),
)


class Note(NamedTuple):
    header: Header  # of a journal of the run's
    store: str  # that has the run, which need not be the header's
    run: entities.Run  # as it was after its last delivery from here


def _folder_beside(spool: Path) -> Path:
    return spool.with_name(f"{spool.name}-delivered")


def _path(spool: Path, run_id: str) -> Path:
    return _folder_beside(spool) / f"{quote(run_id, safe='')}.json"


def _read(path: Path) -> Note | None:
    with suppress(OSError, ValueError, KeyError, TypeError), open_regular(path) as file:
        if (saved := json.load(file))["format"] == FORMAT_VERSION:
            data = entities.RunData(
                [entities.Metric(*point) for point in saved["metrics"]],
                [entities.Param(*param) for param in dict(saved["params"]).items()],
                [entities.RunTag(*tag) for tag in dict(saved["tags"]).items()],
            )
            run = entities.Run(entities.RunInfo(**saved["info"]), data)
            return Note(Header(**saved["header"]), saved["store"], run)
    return None


def exists(spool: Path, run_id: str) -> bool:
    return os.path.exists(_path(spool, run_id))


def write(spool: Path, note: Note) -> None:
    """Where none can be written, only the store can tell of the run."""
    header, run, path = note.header, note.run, _path(spool, note.run.info.run_id)
    if (earlier := _read(path)) and offline_ids.is_one(earlier.header.run_key):
        header = earlier.header  # a script may still know the run by that id
    points = mlflow_store.latest_points(run)
    saved = {
        "format": FORMAT_VERSION,
        "header": asdict(header),
        "store": note.store,
        "info": {name: getattr(run.info, name) for name in _INFO},
        "metrics": [[p.key, p.value, p.timestamp, p.step] for p in points if type(p.step) is int],
        "params": run.data.params,
        "tags": run.data.tags,
    }
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        (draft := path.with_name(f"{uuid.uuid4().hex}.draft")).write_text(json.dumps(saved))
        draft.replace(path)


def read_all(spool: Path) -> Iterator[Note]:
    return filter(None, map(_read, sorted(_folder_beside(spool).glob("*.json"))))


def remove_old(spool: Path) -> None:
    with suppress(OSError):
        paths = _folder_beside(spool).glob("*.json")
        ages = sorted((time.time() - path.stat().st_mtime, path) for path in paths)
        for rank, (age, path) in enumerate(ages):
            if (rank >= MOST_KEPT or age > DAYS_KEPT * 86400) and _read(path):
                path.unlink()
