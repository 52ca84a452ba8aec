"""How far a journal has been delivered to one store."""

import hashlib
import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..journal.locks import NO_FOLLOW
from ..journal.operations import Lane, ModelFiles, Operation
from ..journal.reader import Journal, open_regular


@dataclass
class Progress:
    target: str
    offset: int = 0  # of the tracking lane
    # For each later lane that has work: the offsets between which it lies.
    lanes: dict[str, tuple[int, int]] = field(default_factory=dict)
    due_status: dict[str, Any] | None = None  # a record that waits for the uploads before it
    visits: int = 0  # counts senders, so that one can tell when another has been at work
    saved_at: float = 0
    run_id: str | None = None
    experiment_id: str | None = None
    experiment_name: str | None = None
    made_run: bool = False
    models: dict[str, str] = field(default_factory=dict)  # key in the journal: id in the store
    saved_models: list[str] = field(default_factory=list)  # the journal has files for these
    settled_models: list[str] = field(default_factory=list)
    failed_models: list[str] = field(default_factory=list)
    # The id, name, tags and params of each that an empty one is replacing.
    withdrawn_models: dict[str, list[Any]] = field(default_factory=dict)
    unsent_models: dict[str, list[str]] = field(default_factory=dict)  # with the sources of each
    # On a server without logged models, by key: the model's name, and the run's folder that has it.
    model_names: dict[str, str] = field(default_factory=dict)
    model_folders: dict[str, str] = field(default_factory=dict)
    revised_files: list[str] = field(default_factory=list)  # the store would not replace these
    versions: dict[str, list[str]] = field(default_factory=dict)  # the name and number of each
    last_time: int = 0
    status: str = "RUNNING"
    closed: bool = False
    refused: list[tuple[int, int, str]] = field(default_factory=list)  # start, end, why
    blocked: str | None = None  # why the store refuses the whole run

    def __post_init__(self) -> None:
        self._lock = threading.Lock()  # each lane has a thread

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def become(self, other: "Progress") -> None:
        vars(self).update(other._fields())

    def hand_over(self, operation: Operation, start: int, end: int) -> None:
        """Leave an operation to its own lane, and move the tracking lane past it."""
        with self._lock:
            if isinstance(operation, ModelFiles) and operation.model not in self.saved_models:
                self.saved_models.append(operation.model)
            self.lanes[operation.lane] = self.lanes.get(operation.lane, [start])[0], end
            self.offset = end

    def advance(self, lane: Lane, offset: int) -> None:
        with self._lock:
            if lane in self.lanes:
                start, end = self.lanes[lane]
                self.lanes[lane] = max(start, offset), end
                if offset >= end:
                    del self.lanes[lane]

    def due(self, lane: Lane) -> int | None:
        """The offset up to which a later lane may go now, if that leaves it anything to do."""
        with self._lock:
            start, end = self.lanes.get(lane, (0, 0))
            if lane == "registry":
                end = 0 if self.due_status else min(end, self.lanes.get("files", [end])[0])
            return end if end > start else None

    def has_offered(self, end: int) -> bool:
        """Whether every lane has dealt with all that lies before `end`."""
        return self._done_until() >= end and not self.due_status

    def _done_until(self) -> int:
        with self._lock:
            return min([self.offset, *(start for start, _ in self.lanes.values())])

    @property
    def position(self) -> tuple[object, ...]:
        """Changes whenever a lane gets further."""
        return self.run_id, self.offset, self.closed, sorted(s for s, _ in self.lanes.values())

    @property
    def needed_from(self) -> int:
        """No record before this offset will be read again."""
        return min([self._done_until(), *(start for start, _, _ in self.refused)])

    def save(self, journal: Journal) -> None:
        """Best effort: without it, a later sender asks the store what has arrived."""
        self.saved_at = time.time()
        with self._lock:
            replace_json(_path(journal, self.target), self._fields())

    def set_aside(self, start: int, end: int, why: str) -> None:
        with self._lock:
            if self.refused and tuple(self.refused[-1][1:]) == (start, why):
                self.refused[-1] = self.refused[-1][0], end, why
            else:
                self.refused.append((start, end, why))

    def replace_refused(self, start: int, end: int, again: list[tuple[int, int, str]]) -> None:
        with self._lock:
            index = [span[0] for span in self.refused].index(start)
            _, grown_to, why = self.refused[index]
            self.refused[index : index + 1] = again + [(end, grown_to, why)] * (grown_to > end)

    @property
    def problem(self) -> str | None:
        return self.blocked or (self.refused[0][2] if self.refused else None)


def replace_json(path: Path, value: object) -> None:
    """Replace a file of a journal as a whole, or leave it as it was."""
    draft, flags = path.with_suffix(".draft"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | NO_FOLLOW
    with suppress(OSError):
        with open(os.open(draft, flags, 0o600), "w", encoding="ascii") as file:
            file.write(json.dumps(value))
        draft.replace(path)


def _path(journal: Journal, target: str) -> Path:
    return journal.folder / f"progress-{hashlib.sha256(target.encode()).hexdigest()[:16]}.json"


def _read(path: Path) -> Progress | None:
    try:
        with open_regular(path) as file:
            saved = dict(json.load(file))  # another release may have saved other fields
        return Progress(**{f.name: saved[f.name] for f in fields(Progress) if f.name in saved})
    except (OSError, ValueError, TypeError):
        return None


def load(journal: Journal, target: str) -> Progress:
    return _read(_path(journal, target)) or Progress(target)


def load_all(journal: Journal) -> list[Progress]:
    return [found for path in journal.folder.glob("progress-*.json") if (found := _read(path))]
