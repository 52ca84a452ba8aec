"""Appends to a journal, and carries on in memory when the disk will not take it."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timezone
from functools import cache
from pathlib import Path

from ..faults import Reporter, describe
from ..signals.interruptions import is_interruption
from . import lines
from .clock import Clock
from .locks import FileLock
from .operations import FORMAT_VERSION, Close, Header, Open, Operation, Points
from .reader import FILES_FOLDER, HEADER_FILE, WRITER_LOCK, Journal

MAX_BYTES_IN_MEMORY = 32 * 2**20
MAX_DELIVERED_BYTES = 4 * 2**20  # of records that stay on the disk


def shell_quoted(path: str) -> str:
    return _for_cmd(path) if sys.platform == "win32" else shlex.quote(path)


def _for_cmd(path: str) -> str:
    """`cmd.exe` knows only double quotes, which no path holds, and expands `%name%` inside them."""
    # A backslash before a quote would escape it.
    parts = (re.sub(r"\\+\Z", r"\g<0>\g<0>", part) for part in path.split("%"))
    return "^%".join(f'"{part}"' if part else "" for part in parts)


def _create(path: Path) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
    return os.open(path, flags, 0o600)


@cache
def _spare_spool_in(parent: str) -> Path:
    return Path(tempfile.mkdtemp(prefix="mlflow-paddle-", dir=parent))


def _spare_spool() -> Path:
    """One for the process, since a journal finds the one before it by looking beside itself."""
    if not _spare_spool_in(parent := tempfile.gettempdir()).is_dir():
        _spare_spool_in.cache_clear()
    return _spare_spool_in(parent)


class JournalWriter(Journal):
    def __init__(self, spool: Path, header: Header, clock: Clock, reporter: Reporter) -> None:
        began = datetime.fromtimestamp(clock.now_ns() / 1e9, timezone.utc)
        name = f"{began:%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:12]}"
        super().__init__(spool / name)
        self.header = header
        self.dropped = 0
        self.on_write: Callable[[Operation], None] = lambda operation: None
        self._first = 0  # the offset at which the file of records begins
        self._clock = clock
        self._reporter = reporter
        self._pid = os.getpid()
        self._descriptor: int | None = None
        self._writing = True
        self._on_disk = False
        self._alive = FileLock(self.folder / WRITER_LOCK)
        # Reentrant, because a signal handler may append in the middle of an append.
        self._lock = threading.RLock()
        self._overflow: bytearray | None = None
        self._overflow_start = 0
        self._buffered: deque[bytes] = deque()
        self._staged_elsewhere: dict[str, Path] = {}

        first = Open(time=clock.now(), format=FORMAT_VERSION)
        self._header_line = lines.encode(first.to_record() | asdict(header))
        self._make_folder()
        self._write(self._header_line, point_sets=0)

    def _make_folder(self) -> None:
        try:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._start_files()
        except OSError as error:
            spool = self.folder.parent
            try:
                self.folder = _spare_spool() / self.name
                self._start_files()
                self._warn_disk(spool, error, f"waits in {self.folder.parent}")
            except OSError:
                self._overflow = bytearray()
                self._warn_disk(spool, error, "waits in memory")

    def _start_files(self) -> None:
        self.folder.mkdir(mode=0o700)
        try:
            # Locked before `sync` can see it, or it would look like a dead process's.
            self._alive = FileLock(self.folder / WRITER_LOCK)
            self._alive.acquire()
            with open(_create(self.folder / HEADER_FILE), "wb") as file:
                file.write(self._header_line)
            self._descriptor = _create(self._records_path(self._first))
            self._on_disk = True
        except OSError:
            self._alive.release()
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def restore_if_deleted(self) -> None:
        """A clean-up job can take the folder of a live training. The open file still has it all."""
        with self._lock:
            if (deleted := self._descriptor) is None or self._records_path(self._first).exists():
                return
            self._reporter.warn(f"{self.folder} was deleted during training, and is made again.")
            self._alive.release()
            shutil.rmtree(self.folder, ignore_errors=True)
            self._descriptor = None
            self._make_folder()
            with suppress(OSError), open(deleted, "rb") as old:
                old.seek(0)
                if self._descriptor is not None:
                    with open(self._descriptor, "ab", closefd=False) as new:
                        shutil.copyfileobj(old, new)

    def _warn_disk(self, spool: Path, error: Exception, remedy: str) -> None:
        self._reporter.warn(
            f"Cannot write to the spool {spool} ({describe(error)}). Training goes on, and what "
            f"is not yet delivered {remedy}. MLFLOW_PADDLE_SPOOL_DIR chooses another folder.",
            topic="disk",
        )

    def append(self, operation: Operation) -> None:
        """Write an operation, after any points that are buffered."""
        self.flush()
        self._write(lines.encode(operation.to_record()), point_sets=0)
        self.on_write(operation)

    def buffer(self, points: Points) -> None:
        """Keep points for the next write. Each write hands the GIL over and back."""
        self._buffered.append(lines.encode(points.to_record()))
        self.on_write(points)

    def flush(self) -> None:
        if os.getpid() != self._pid:
            self._buffered.clear()
        elif self._buffered:
            with self._lock:
                taken = []
                while self._buffered:
                    taken.append(self._buffered.popleft())
                self._write(b"".join(taken), point_sets=len(taken))

    def _write(self, line: bytes, point_sets: int) -> None:
        if not self._writing or os.getpid() != self._pid:
            return
        with self._lock:
            if self._overflow is None and self._descriptor is not None:
                try:
                    while line:
                        line = line[os.write(self._descriptor, line) :]
                    return
                except OSError as error:
                    self._overflow_start = super().length()
                    self._overflow = bytearray()
                    self._warn_disk(self.folder.parent, error, "waits in memory")
            if self._overflow is None:
                return
            if len(self._overflow) > MAX_BYTES_IN_MEMORY and point_sets:
                self.dropped += point_sets
            else:
                self._overflow += line

    def stage(self, write: Callable[[Path], object]) -> str:
        """Let `write` fill a new folder, and return the name by which operations refer to it."""
        self.restore_if_deleted()
        source = uuid.uuid4().hex
        try:
            files = self.folder / FILES_FOLDER
            files.mkdir(mode=0o700, exist_ok=True)
            self._fill(files / source, write)
        except Exception as error:
            # Paddle reports a full disk in many ways, so any failure gets one try elsewhere.
            may_be_the_disk = isinstance(error, OSError) or self._is_nearly_full()
            if is_interruption(error) or not may_be_the_disk:
                raise
            elsewhere = Path(tempfile.mkdtemp(prefix="mlflow-paddle-"))
            self._fill(elsewhere, write)
            self._staged_elsewhere[source] = elsewhere
            self._warn_disk(self.folder.parent, error, f"waits in {elsewhere}")
        return source

    def _is_nearly_full(self) -> bool:
        return shutil.disk_usage(self.folder).free < 2**30

    @staticmethod
    def _fill(folder: Path, write: Callable[[Path], object]) -> None:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            write(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def staged(self, source: str) -> Path:
        return self._staged_elsewhere.get(source) or super().staged(source)

    def _first_offset(self) -> int:
        return self._first

    def _lines(self, offset: int) -> Iterator[tuple[int, bytes]]:
        torn = b""
        if self._on_disk:
            for start, line in super()._lines(offset):
                if not line.endswith(b"\n"):
                    torn = line
                    break
                yield start, line
                offset = start + len(line)
        if self._overflow is not None:
            with self._lock:
                skip = offset + len(torn) - self._overflow_start
                rest = torn + bytes(self._overflow[skip:]) if skip >= 0 else b""
            for line in rest.splitlines(keepends=True):
                yield offset, line
                offset += len(line)

    def length(self) -> int:
        if self._overflow is None:
            return super().length()
        return self._overflow_start + len(self._overflow)

    def forget_before(self, offset: int) -> None:
        """Free the disk or the memory of records that were delivered, once there are many."""
        if self._overflow is None:
            # What is left is copied, so that must be the smaller part.
            delivered = offset - self._first
            if delivered > MAX_DELIVERED_BYTES and delivered > self.length() - offset:
                self._cut_records(offset)
        elif offset - self._overflow_start > MAX_BYTES_IN_MEMORY // 4:
            with self._lock:
                del self._overflow[: offset - self._overflow_start]
                self._overflow_start = offset

    def _cut_records(self, offset: int) -> None:
        path, draft = self._records_path(offset), self.folder / "records.draft"
        with self._lock, suppress(OSError):
            if (old := self._descriptor) is None or self._overflow is not None:
                return
            draft.unlink(missing_ok=True)
            with open(old, "rb", closefd=False) as source, open(_create(draft), "ab") as rest:
                source.seek(offset - self._first)
                shutil.copyfileobj(source, rest)
            draft.replace(path)
            try:
                self._descriptor, self._first = _create(path), offset
            except OSError:
                path.unlink()
                raise
            os.close(old)
        self.sync_to_disk()
        for stale in self.folder.glob("records*"):
            if stale != self._records_path(self._first):
                with suppress(OSError):  # Windows keeps one that is being read, until next time
                    stale.unlink()

    def sync_to_disk(self) -> None:
        # Windows syncs only through a handle that may write.
        with suppress(OSError), open(self._records_path(self._first), "r+b") as file:
            os.fsync(file.fileno())

    def sync_command(self) -> str:
        return f"mlflow-paddle sync --spool-dir {shell_quoted(str(self.folder.parent))}"

    @property
    def is_durable(self) -> bool:
        return self._overflow is None and not self._staged_elsewhere

    def close(self) -> None:
        self.restore_if_deleted()
        self.append(Close(time=self._clock.now()))
        with self._lock:
            self._writing = False
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                with suppress(OSError):
                    # The disk may have room again. Delivered records leave a hole.
                    if self._overflow is not None:
                        os.ftruncate(descriptor, self._overflow_start - self._first)
                        if os.write(descriptor, self._overflow) == len(self._overflow):
                            self._overflow = None
                        else:
                            os.ftruncate(descriptor, self._overflow_start - self._first)
                    os.fsync(descriptor)
                os.close(descriptor)
        if self.is_durable:
            self._alive.release()

    def is_being_written(self) -> bool:
        return self._writing

    def was_removed(self) -> bool:
        return not self._writing and self._on_disk and self.is_durable and super().was_removed()

    def remove(self) -> None:
        self._alive.release()
        for folder in self._staged_elsewhere.values():
            shutil.rmtree(folder, ignore_errors=True)
        super().remove()
