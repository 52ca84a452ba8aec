"""A copy of what PaddleX writes to `train.log`, which can be followed as it grows.

The file itself cannot. PaddleX buffers it, so a slow training would show nothing for hours. And
PaddleClas and PaddleOCR append to the same file, so that the two overwrite each other's lines.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from ...patching import Patch


class _Copying:
    def __init__(self, log: IO[str], copy: Path) -> None:
        self._log, self._copy = log, copy

    def write(self, text: str) -> int:
        with suppress(OSError), open(self._copy, "ab") as copy:
            copy.write(text.encode(errors="replace"))
        return self._log.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


def copying(log: Path, copy: Path) -> Patch:
    """The copy is made when PaddleX opens the log."""

    def open_and_copy(
        original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any
    ) -> Any:
        if mode != "w" or Path(file).resolve() != log:
            return original(file, mode, *args, **kwargs)
        # Before the log exists, so that the follower never has to move from one to the other.
        with suppress(OSError):
            copy.touch()
        return _Copying(original(file, mode, *args, **kwargs), copy)

    runner = sys.modules.get("paddlex.repo_apis.base.runner", SimpleNamespace())
    return Patch(runner, "open", open_and_copy, default=open)
