"""Reads one journal folder. Its content is data: nothing in it runs or leads outside it."""

import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from . import lines
from .locks import NO_FOLLOW, FileLock
from .operations import FORMAT_VERSION, Header, Open, Operation, Record, Unusable, from_record

RECORDS_FILE = "records"
HEADER_FILE = "header"  # a second copy of the first record, without which all would be lost
FILES_FOLDER = "files"
WRITER_LOCK = "writer.lock"
REMOVED_SUFFIX = ".removed"

# Once delivered records have been cut off, the name says at which offset the rest begins.
_RECORDS = re.compile(rf"{RECORDS_FILE}(?:-(\d+))?")
_CUT_OFF = "its first records went to another store, and have left the disk"


class JournalError(Exception):
    """A journal, or something in it, cannot be used."""


class Entry(NamedTuple):
    operation: Operation | None  # None where the bytes are damaged
    start: int
    end: int


def open_regular(path: Path) -> BinaryIO:
    if not stat.S_ISREG(path.lstat().st_mode):
        raise OSError(f"{path.name} is not a plain file")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | NO_FOLLOW))


def sizes_in(folder: Path) -> dict[str, int]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _remove(folder: Path) -> None:
    # Renamed first, so that an interrupted removal cannot look like undelivered data.
    doomed = folder.with_name(folder.name + REMOVED_SUFFIX)
    with suppress(OSError):
        folder.rename(doomed)
    shutil.rmtree(doomed, ignore_errors=True)


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def name(self) -> str:
        return self.folder.name

    @cached_property
    def header(self) -> Header:
        for name in (HEADER_FILE, RECORDS_FILE):
            with suppress(OSError, TypeError), open_regular(self.folder / name) as file:
                for record, _ in lines.decode(file.readline()):
                    if record and isinstance(from_record(record), Open):
                        return self._parse_header(record)
        raise JournalError("its header is missing or damaged")

    def is_readable(self) -> bool:
        try:
            return self.header is not None
        except JournalError:
            return False

    @staticmethod
    def _parse_header(record: Record) -> Header:
        if record["format"] > FORMAT_VERSION:
            raise JournalError(
                f"it has journal format {record['format']} and this release reads up to "
                f"{FORMAT_VERSION}; upgrade mlflow-paddle-autolog"
            )
        return Header(**{f.name: record[f.name] for f in fields(Header) if f.name in record})

    def _records_path(self, first: int) -> Path:
        return self.folder / (f"{RECORDS_FILE}-{first}" if first else RECORDS_FILE)

    def _first_offset(self) -> int:
        try:
            found = filter(None, map(_RECORDS.fullmatch, os.listdir(self.folder)))
        except OSError:
            return 0
        return max((int(match[1] or 0) for match in found), default=0)

    def is_whole(self) -> bool:
        """Whether it still has the records that were delivered."""
        return self._first_offset() == 0

    def _open_records(self) -> tuple[BinaryIO | None, int]:
        """The file of records, and the offset at which it begins."""
        while True:
            first = self._first_offset()
            try:
                return open_regular(self._records_path(first)), first
            except FileNotFoundError:
                if self._first_offset() == first:  # else the writer has just cut it
                    return None, first

    def _lines(self, offset: int) -> Iterator[tuple[int, bytes]]:
        """Each line that is still there, with its offset."""
        file, first = self._open_records()
        if file is None:
            return
        with file:
            offset = max(offset, first)
            file.seek(offset - first)
            for line in file:
                yield offset, line
                offset += len(line)

    def entries(self, offset: int = 0, *, with_points: bool = True) -> Iterator[Entry]:
        for start, line in self._lines(offset):
            if start > offset:
                yield Entry(Unusable(time=0, why=_CUT_OFF), offset, start)
            if not line.endswith(b"\n"):
                return  # still being written, or torn by a crash
            offset = start + len(line)
            if with_points or not lines.holds_only_points(line):
                for record, length in lines.decode(line):
                    yield Entry(from_record(record) if record else None, start, start + length)
                    start += length

    def operations(self, *, with_points: bool = True) -> Iterator[Operation]:
        entries = self.entries(with_points=with_points)
        return (entry.operation for entry in entries if entry.operation)

    def last_mentioning(self, key: str) -> Operation | None:
        """The last operation with this key in it, found without parsing the others."""
        marker = f'"{key}":'.encode()
        last = deque((line for _, line in self._lines(0) if marker in line), maxlen=2)
        found = [record for line in last for record, _ in lines.decode(line) if record]
        return from_record(found[-1]) if found else None

    def length(self) -> int:
        try:
            file, first = self._open_records()
        except OSError:
            return 0
        with file or nullcontext():
            return first + (os.fstat(file.fileno()).st_size if file else 0)

    def disk_usage(self) -> int:
        total = 0
        for parent, _, names in os.walk(self.folder):
            for name in names:
                with suppress(OSError):
                    total += Path(parent, name).lstat().st_size
        return total

    def staged(self, source: str) -> Path:
        """The folder of files that a record names."""
        files = self.folder / FILES_FOLDER
        folder = files / source
        if not source.isalnum() or files.is_symlink() or folder.is_symlink():
            raise JournalError(f"{source!r} leads outside the journal")
        for parent, folders, names in os.walk(folder):
            for path in (Path(parent, name) for name in folders + names):
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise JournalError(f"{path.name!r} is a link or a special file")
        return folder

    def discard(self, source: str) -> None:
        """Remove a folder of files that was delivered or replaced."""
        with suppress(JournalError):
            _remove(self.staged(source))

    def is_being_written(self) -> bool:
        lock = FileLock(self.folder / WRITER_LOCK)
        # Patient, since another reader may be asking the same thing just now.
        free = lock.acquire(patience=0.1)
        lock.release()
        return not free

    def sender_lock(self) -> FileLock:
        return FileLock(self.folder / "sender.lock")

    def was_removed(self) -> bool:
        return not self.folder.exists()

    def remove(self) -> None:
        _remove(self.folder)
