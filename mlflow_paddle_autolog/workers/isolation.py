"""Cuts a forked child off from what it shares with its parent: open files, and shared memory."""

import ctypes
import logging
import mmap
import os
import re
import stat
import sys
import warnings
from contextlib import suppress
from pathlib import Path

LARGEST_TO_COPY = 2**24
_MAP_FIXED = 0x10
_SHARED = re.compile(r"^(\w+)-(\w+) rw.s", re.MULTILINE)


def _own_copy(descriptor: int) -> int:
    """A file that reads as this one does, from the same place, and whose writes go nowhere."""
    import fcntl

    about, access = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    if not stat.S_ISREG(about.st_mode) or access == os.O_WRONLY:
        is_source = access == os.O_RDONLY and not stat.S_ISFIFO(about.st_mode)  # /dev/urandom
        return os.dup(descriptor) if is_source and descriptor else os.open(os.devnull, os.O_RDWR)
    if access == os.O_RDWR and about.st_size <= LARGEST_TO_COPY:
        os.sendfile(copy := os.memfd_create("copy"), descriptor, 0, about.st_size)
    else:
        copy = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _unshare_files(keep: list[int]) -> None:
    for descriptor in sorted({int(name) for name in os.listdir("/proc/self/fd")} - {*keep}):
        with suppress(OSError):  # the listing's own has gone
            os.dup2(copy := _own_copy(descriptor), descriptor)
            os.close(copy)


def unshare_memory() -> None:
    """That of `multiprocessing`'s counters and locks, say. A large array can only be read."""
    libc, size_t = ctypes.CDLL(None), ctypes.c_size_t
    for span in _SHARED.findall(Path("/proc/self/maps").read_text(errors="replace")):
        start, end = (int(address, 16) for address in span)
        place = ctypes.c_void_p(start), size_t(end - start)
        if end - start > LARGEST_TO_COPY:
            libc.mprotect(*place, mmap.PROT_READ)
            continue
        # Not by reading it directly, which kills the process where a file has been cut short.
        with open("/proc/self/mem", "rb", buffering=0) as memory, suppress(OSError):
            content = os.pread(memory.fileno(), end - start, start)
            private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            libc.mmap(*place, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, size_t(0))
            ctypes.memmove(start, content, len(content))


def isolate(keep: list[int]) -> None:
    """From its files and streams. `keep` are the only descriptors that still lead to the parent."""
    _unshare_files(keep)
    # A notebook's streams and handlers reach their kernel by other ways than a descriptor.
    sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    logging.disable()
    warnings.simplefilter("ignore")
