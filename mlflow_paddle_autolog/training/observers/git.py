"""Asks git, without making the training wait."""

import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

_SECONDS = 20


class Git:
    """One command. It starts at once, on this thread: a loader that forked could hold it up."""

    def __init__(self, folder: Path, *arguments: str) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # git is not installed
            self._process = subprocess.Popen(
                ["git", "--no-optional-locks", *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.DEVNULL,
            )

    def output(self, most_bytes: int) -> bytes | None:
        """None outside a repository, and without an answer in time."""
        with self._output, suppress(subprocess.TimeoutExpired):
            if self._process and self._process.wait(_SECONDS) == 0:
                self._output.seek(0)
                return self._output.read(most_bytes)
        if self._process:
            self._process.kill()
            self._process.wait()
        return None

    def as_state(self) -> dict[str, Any] | None:
        """For `status --porcelain=v2 --branch`."""
        text = (self.output(10_000) or b"").decode(errors="replace")
        if not (commit := re.search(r"(?m)^# branch.oid (\w+)$", text)):
            return None
        branch = re.search(r"(?m)^# branch.head ([^(].*)$", text)
        is_dirty = bool(re.search(r"(?m)^[^#]", text))
        return {"commit": commit[1], "branch": branch and branch[1], "dirty": is_dirty}
