"""The journal's format: one checksummed line of JSON for each record.

Not a database, because here damage costs only the lines that it touches, an append is one
system call, and nothing needs shared memory, which network file systems lack.
"""

import json
import re
import zlib
from collections.abc import Iterator

from .operations import Record

_RECORD_START = re.compile(rb'(?=[0-9a-f]{8} \{"op":)')
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


def encode(record: Record) -> bytes:
    payload = _to_json(record).encode("ascii")
    return b"%08x %b\n" % (zlib.crc32(payload), payload)


def holds_only_points(line: bytes) -> bool:
    return line.startswith(b'{"op":"points"', 9) and line.find(b'{"op":', 10) < 0


def _decode(line: bytes) -> Record | None:
    payload = line[9:].rstrip(b"\r\n")
    try:
        if int(line[:8], 16) != zlib.crc32(payload):
            return None
        record, _ = _from_json(payload.decode())
        return record if isinstance(record["op"], str) else None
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
