"""Finds the tensors in a graph's `.pdiparams` file, which has them in the order of their names."""

import math
import struct
from collections.abc import Iterator
from typing import IO

# Before each tensor: two versions, a count of sequence levels, and the size of its description.
_HEADER = struct.Struct("<IQIi")
_BYTES_BY_TYPE = {0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1, 22: 2, 23: 8, 24: 16}


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def tensors_in(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the offset and size of each one's values, up to anything that is not understood."""
    end = 0
    while len(header := read_part(file, end, _HEADER.size)) == _HEADER.size:
        _, levels, _, length = _HEADER.unpack(header)
        # A protocol buffer, in which each number follows its tag: the type, and then the shape.
        numbers = list(_varints(file.read(length)))[1::2] if not levels and length > 0 else []
        if not numbers or numbers[0] not in _BYTES_BY_TYPE:
            return
        offset, size = file.tell(), math.prod(numbers[1:]) * _BYTES_BY_TYPE[numbers[0]]
        end = offset + size
        yield offset, size


def read_part(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
