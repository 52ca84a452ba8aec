"""Reads a PaddleX output folder, which may be half written, stale or someone else's."""

import codecs
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import yaml

RESULT_NAMES = ("train_results.json", "train_result.json")
LOG_NAME = "train.log"


def encoding_of(start: bytes) -> str | None:
    """By byte order mark; Windows shells redirect output as UTF-16."""
    for mark, name in (
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF32_BE, "utf-32"),
        (codecs.BOM_UTF16_LE, "utf-16"),
        (codecs.BOM_UTF16_BE, "utf-16"),
    ):
        if start.startswith(mark):
            return name
    if b"\0" in start[:4]:
        return "utf-16-le" if start[0] else "utf-16-be"
    return None


def decode(data: bytes) -> str:
    if wide := encoding_of(data):
        return data.decode(wide, errors="replace")
    for encoding in ("utf-8-sig", "gb18030"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("cp1252", errors="replace")


class _DataOnlyLoader(yaml.SafeLoader):
    """Some suites' configs have tags of their own, which are read as the plain data under them."""


def _untagged(loader: Any, tag: str, node: Any) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return loader.construct_scalar(node)


_DataOnlyLoader.add_multi_constructor("", _untagged)


class UnreadableFile(ValueError):
    pass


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

    def mapping(self, name: Any) -> dict[str, Any] | None:
        if (path := self.file(name)) is None:
            return None
        text = decode(path.read_bytes())
        try:
            data = json.loads(text) if path.suffix == ".json" else yaml.load(text, _DataOnlyLoader)
        except (ValueError, yaml.YAMLError) as error:
            raise UnreadableFile(f"{name} is half written or damaged: {error}") from None
        if not isinstance(data, dict):
            raise UnreadableFile(f"{name} is empty, or holds no settings.")
        return data

    def identity(self) -> str:
        """The same for one training wherever its folder is copied: the log has its times."""
        words: list[str] = []
        for names in ([LOG_NAME], [self.result_file(), "config.yaml"]):
            paths = filter(None, map(self.file, names))
            words = words or [word for path in paths for word in decode(path.read_bytes()).split()]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()[:32]

    def result_file(self) -> str | None:
        """Success and failure write under different names, and neither removes the other."""
        present = {
            name: path.stat().st_mtime_ns for name in RESULT_NAMES if (path := self.file(name))
        }
        return max(present, key=present.__getitem__, default=None)
