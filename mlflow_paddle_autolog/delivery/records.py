"""The journal's format: one checksummed line of JSON for each record.

Not a database, because here damage costs only the lines that it touches, an append is one
system call, and nothing needs shared memory, which network file systems lack.
"""

import json
import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1

Record = dict[str, Any]

# Each operation's fields, besides `op` and `time`.
_FIELDS: dict[str, dict[str, Any]] = {
    "open": {"format": int},
    "points": {"step": int, "values": dict},
    "params": {"values": dict, "fit": int},
    "tags": {"values": dict},
    "dataset": {"dataset": dict, "context": str},
    "text": {"path": str, "text": str},
    "files": {"source": str, "path": str},
    "model": {"model": str, "name": str},
    "model_files": {"model": str, "source": str, "step": int},
    "register": {"model": str, "name": str},
    "status": {"status": str},
    "leave": {"models": list},
    "close": {},
}
_RECORD_START = re.compile(rb'(?=[0-9a-f]{8} \{"op":)')
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


@dataclass
class Header:
    """Where a journal goes, and what it takes to make its run."""

    tracking_uri: str
    run_key: str  # a tag that finds the run again; journals of one run share it
    run_name: str
    start_time: int
    run_id: str | None = None  # of a run that already existed
    ends_run: bool = True
    tags: dict[str, str] = field(default_factory=dict)
    experiment_id: str | None = None
    experiment_name: str | None = None
    registry_uri: str | None = None
    workspace: str | None = None
    after: str | None = None  # the run's previous journal, which is sent first


def now() -> int:
    return time.time_ns() // 1_000_000


def encode(record: Record) -> bytes:
    payload = _to_json(record).encode("ascii")
    return b"%08x %b\n" % (zlib.crc32(payload), payload)


def _decode(line: bytes) -> Record | None:
    payload = line[9:].rstrip(b"\r\n")
    try:
        if int(line[:8], 16) != zlib.crc32(payload):
            return None
        record, _ = _from_json(payload.decode())
        for name, kind in _FIELDS[record["op"]].items():
            if not isinstance(record[name], kind):
                return None
        return record if isinstance(record["time"], int) else None
    except (ValueError, KeyError, TypeError):
        return None


def decode(line: bytes) -> Iterator[tuple[Record | None, int]]:
    """Yield each record in a line (None for damage) with its length in bytes."""
    if record := _decode(line):
        yield record, len(line)
        return
    # Damage that took a line break leaves whole records on either side of it.
    for piece in filter(None, _RECORD_START.split(line)):
        record = _decode(piece)
        if record is None and (end := piece.rfind(b"}") + 1) and (record := _decode(piece[:end])):
            yield record, end
            record, piece = None, piece[end:]
        yield record, len(piece)
