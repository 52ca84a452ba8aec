"""Whole messages over a pipe."""

import io


def send(pipe: io.RawIOBase, message: bytes) -> None:
    """The pipes have no buffers, whose locks a fork could leave held."""
    for part in (len(message).to_bytes(8, "big"), message):
        rest = memoryview(part)
        while rest:
            rest = rest[pipe.write(rest) :]


def _read(pipe: io.RawIOBase, size: int) -> bytearray:
    rest = memoryview(data := bytearray(size))
    while rest:
        if not (count := pipe.readinto(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def receive(pipe: io.RawIOBase) -> bytearray:
    return _read(pipe, int.from_bytes(_read(pipe, 8), "big"))
