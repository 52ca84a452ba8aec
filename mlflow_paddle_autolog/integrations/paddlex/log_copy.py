"""A copy of what PaddleX writes to `train.log`, which can be followed as it grows.

The file itself cannot. PaddleX buffers it, so a slow training would show nothing for hours. And
PaddleClas and PaddleOCR append to the same file, so that the two overwrite each other's lines.
"""

import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_copies: dict[Path, Path] = {}  # by the log that each is a copy of
_lock = threading.Lock()


class _Copying:
    def __init__(self, log: Any, copy: Path) -> None:
        self._log, self._copy = log, copy

    def write(self, text: str) -> int:
        with suppress(OSError), open(self._copy, "ab") as copy:
            copy.write(text.encode(errors="replace"))
        return self._log.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if mode != "w" or (copy := _copies.get(Path(file).resolve())) is None:
        return open(file, mode, *args, **kwargs)
    # Before the log exists, so that the follower never starts on the one and moves to the other.
    with suppress(OSError):
        copy.touch()
    return _Copying(open(file, mode, *args, **kwargs), copy)


@contextmanager
def copying(log: Path) -> Iterator[Path]:
    """Yields the copy's path. It is made when PaddleX opens the log."""
    runner = vars(sys.modules.get("paddlex.repo_apis.base.runner", SimpleNamespace()))
    with tempfile.TemporaryDirectory(prefix="mlflow-paddle-") as scratch:
        with _lock:
            _copies[log] = copy = Path(scratch, log.name)
            runner["open"] = _open
        try:
            yield copy
        finally:
            with _lock:
                _copies.pop(log, None)
                if not _copies:
                    runner.pop("open", None)
