"""Keeps tags that were refused, and are sent late, from replacing what has been set since.

A store does not say when a tag was set. So at a refusal we note the values that are older than
ours, and a tag that has any other value by the time of sending stays as it is. If the store
hid those values too, nothing tells which is newer, so ours gets another key.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..faults import once_per_process
from ..journal import operations as ops
from ..journal import spool, stamps, tables
from ..journal.reader import Entry, Journal, open_regular
from .destination import Destination
from .progress import replace_json

_FILE = "refusals.json"
_PREFIX = "late."
# Only a training changes the first two kinds, and the values of the last are joined.
_NEVER_IN_DOUBT = ("mlflow.paddle.", "paddle.", tables.LISTING_TAG)


class _Refusal(NamedTuple):
    start: int
    end: int
    older: list[str]  # a digest of each tag, with its value
    read_from: str | None  # the run whose tags are among them, if the store let us read it


def _digest(key: str, value: str | None) -> str:
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:16]


def _values_set_by(operation: ops.Operation | None) -> Mapping[str, str | None]:
    """None stands for a tag that it deletes. Tags with a stamp have a rule of their own."""
    if isinstance(operation, ops.Call) and operation.what.kind == ("run", "delete tag"):
        return {str(operation.arguments.get("key")): None}
    if isinstance(operation, ops.Tags) and not stamps.depends_on_run(operation):
        return operation.values
    return {}


class LateTags:
    def __init__(self, journal: Journal, to: Destination) -> None:
        self._journal, self._to = journal, to
        self._path = journal.folder / _FILE
        # What the journal itself does to tags, as far as it has been read.
        self._changes: defaultdict[str, list[tuple[int, str | None]]] = defaultdict(list)
        self._read_until = self._newest_stamp = 0

    def _load(self) -> list[_Refusal]:
        with suppress(OSError, ValueError, TypeError), open_regular(self._path) as file:
            return [_Refusal(*each) for each in json.load(file)]
        return []

    def _save(self, refusal: _Refusal) -> None:
        refusals = [*(each for each in self._load() if each.start != refusal.start), refusal]
        replace_json(self._path, refusals)

    def _refusal_at(self, offset: int) -> _Refusal | None:
        return next((each for each in self._load() if each.start <= offset < each.end), None)

    def _note(self, start: int, end: int) -> None:
        header, read_from = self._to.header, None
        older: list[tuple[str, str | None]] = [*header.tags.items()]
        with suppress(Exception):  # it has just refused something else
            if run_id := self._to.progress.run_id or header.run_id:
                older += self._to.store.get_run(run_id).data.tags.items()
                read_from = run_id
        # The run's earlier journals may have been refused too, and are then sent before this one.
        for other in spool.journals(self._journal.folder.parent):
            is_earlier = other.name < self._journal.name and other.is_readable()
            if is_earlier and other.header.run_key == header.run_key:
                for operation in other.operations(with_points=False):
                    older += _values_set_by(operation).items()
        self._save(_Refusal(start, end, sorted({_digest(*tag) for tag in older}), read_from))

    def note_refused(self, batch: list[Entry]) -> None:
        """Some of this batch is being set aside. All of it will be sent again."""
        has_tags = any(_values_set_by(entry.operation) for entry in batch)
        if has_tags and not self._refusal_at(batch[0].start):
            self._note(batch[0].start, batch[-1].end)

    def note_blocked(self) -> None:
        """The store refuses the whole run, and so all that is left of the journal."""
        start, end = self._to.progress.offset, self._journal.length()
        if known := self._refusal_at(start):
            self._save(known._replace(end=end))
        elif start < end:
            self._note(start, end)

    def _read_on(self) -> None:
        for entry in self._journal.entries(self._read_until, with_points=False):
            for key, value in _values_set_by(entry.operation).items():
                self._changes[key].append((entry.start, value))
            if isinstance(entry.operation, ops.Tags):
                self._newest_stamp = max(self._newest_stamp, stamps.read(entry.operation.values))
            self._read_until = entry.end

    def still_wanted(self, entry: Entry) -> ops.Operation | None:
        """The entry's operation, without the tags that have been given a newer value."""
        operation, wanted = entry.operation, _values_set_by(entry.operation)
        if not (operation and wanted and (refusal := self._refusal_at(entry.start))):
            return operation
        self._read_on()
        to, held = self._to, self._to.fetch_run_once().data.tags
        # If the run could not be read then, only a later training is known to have changed it.
        was_resumed = stamps.read(held) > max(operation.time, self._newest_stamp)
        can_tell = refusal.read_from == to.run_id or was_resumed

        def place_of(key: str) -> str | None:
            """None if the tag is known to have a newer value."""
            changes = self._changes[key]
            if any(entry.start < start < to.progress.offset for start, _ in changes):
                return None
            if key not in held or _digest(key, held[key]) in refusal.older:
                return key
            ours = (value for start, value in changes if start <= entry.start and value is not None)
            if held[key] in map(to.ids.in_text, ours):
                return key
            if can_tell:
                return None
            if key.startswith(_NEVER_IN_DOUBT):
                return key
            once_per_process.warn(
                f"The run's tag {key!r} may be newer than the refused change to it, so it stays. "
                f"A refused value is logged as {_PREFIX}<key>.",
                topic=_PREFIX,
            )
            return (_PREFIX + key)[: ops.MAX_KEY_LENGTH]

        places = {key: place_of(key) for key in wanted}
        if isinstance(operation, ops.Tags):
            values = {to_key: operation.values[key] for key, to_key in places.items() if to_key}
            return replace(operation, values=values)
        is_dropped = any(key != place for key, place in places.items())
        return ops.Tags(time=operation.time, values={}) if is_dropped else operation
