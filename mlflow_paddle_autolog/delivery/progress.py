"""How far a journal has been delivered to one store."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..journal.locks import NO_FOLLOW
from ..journal.reader import Journal, open_regular


@dataclass
class Progress:
    target: str
    offset: int = 0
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
    last_time: int = 0
    status: str = "RUNNING"
    closed: bool = False
    refused: list[tuple[int, int, str]] = field(default_factory=list)  # start, end, why
    blocked: str | None = None  # why the store refuses the whole run

    def save(self, journal: Journal) -> None:
        """Best effort: without it, a later sender asks the store what has arrived."""
        self.saved_at = time.time()
        path = _path(journal, self.target)
        draft = path.with_suffix(".draft")
        with suppress(OSError):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | NO_FOLLOW
            with open(os.open(draft, flags, 0o600), "w", encoding="ascii") as file:
                file.write(json.dumps(vars(self)))
            draft.replace(path)

    def set_aside(self, start: int, end: int, why: str) -> None:
        if self.refused and tuple(self.refused[-1][1:]) == (start, why):
            start = self.refused.pop()[0]
        self.refused.append((start, end, why))

    @property
    def problem(self) -> str | None:
        return self.blocked or (self.refused[0][2] if self.refused else None)


def _path(journal: Journal, target: str) -> Path:
    return journal.folder / f"progress-{hashlib.sha256(target.encode()).hexdigest()[:16]}.json"


def _read(path: Path) -> Progress | None:
    try:
        with open_regular(path) as file:
            return Progress(**json.load(file))
    except (OSError, ValueError, TypeError):
        return None


def load(journal: Journal, target: str) -> Progress:
    return _read(_path(journal, target)) or Progress(target)


def load_all(journal: Journal) -> list[Progress]:
    return [found for path in journal.folder.glob("progress-*.json") if (found := _read(path))]
