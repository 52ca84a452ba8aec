"""Reads a PaddleX output folder, which may be half written, stale or someone else's."""

import hashlib
import os
from pathlib import Path
from typing import Any

from ...parsing import decode, read_settings

RESULT_NAMES = ("train_results.json", "train_result.json")
LOG_NAME = "train.log"
CONFIG_NAMES = ("config.yaml", "config.yml")  # PaddleOCR writes the second


def _version(path: Path) -> tuple[int, int, int]:
    facts = path.stat()
    return facts.st_mtime_ns, facts.st_size, facts.st_ino


class OutputFolder:
    def __init__(self, path: str | os.PathLike[str], *, ignore_present: bool = False) -> None:
        """With `ignore_present`, a file counts only once it has been written anew."""
        self.path = Path(path).resolve()
        self._leftovers: dict[Path, tuple[int, int, int]] = {}
        if ignore_present and self.path.is_dir():
            self._leftovers = {
                p.resolve(): _version(p) for p in self.path.rglob("*") if p.is_file()
            }

    def file(self, name: Any) -> Path | None:
        """A file of this training inside the folder, or None."""
        if not isinstance(name, str) or not name or "\0" in name:
            return None
        try:
            path = (self.path / name.replace("\\", "/")).resolve()
            if path.is_relative_to(self.path) and path.is_file():
                return None if self._leftovers.get(path) == _version(path) else path
        except (OSError, RuntimeError):
            pass
        return None

    def glob(self, pattern: str) -> list[Path]:
        return sorted(filter(None, (self.file(str(path)) for path in self.path.glob(pattern))))

    def config_name(self) -> str | None:
        return next(filter(self.file, CONFIG_NAMES), None)

    def mapping(self, name: Any) -> dict[str, Any] | None:
        return read_settings(path) if (path := self.file(name)) else None

    def identity(self) -> str:
        """The same for one training wherever its folder is copied: the log has its times."""
        words: list[str] = []
        for names in ([LOG_NAME], [self.result_file(), "config.yaml"]):
            paths = filter(None, map(self.file, names))
            words = words or [word for path in paths for word in decode(path.read_bytes()).split()]
        digest = hashlib.sha256(" ".join(words).encode())
        for path in () if words else self.glob("model_final.pdparams") or self.glob("*.pdparams"):
            digest.update(path.read_bytes())  # PaddleDetection writes neither
        return digest.hexdigest()[:32]

    def result_file(self) -> str | None:
        """Success and failure write under different names, and neither removes the other."""
        present = {
            name: path.stat().st_mtime_ns for name in RESULT_NAMES if (path := self.file(name))
        }
        return max(present, key=present.__getitem__, default=None)
