"""The artifacts of one run or model, as far as they were logged from here."""

import posixpath
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlflow.entities import FileInfo


class _File(NamedTuple):
    size: int
    content: Path | bytes | None  # None if it went straight to the store


def joined(*parts: str | None) -> str:
    """An artifact's path in one spelling. The root is the empty path."""
    return posixpath.normpath("/".join(["/.", *filter(None, parts)])).lstrip("/")


class FileIndex:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def add_folder(self, path: str | None, sizes: Mapping[str, int], folder: Path | None) -> None:
        for name, size in sizes.items():
            self._files[joined(path, name)] = _File(size, folder / name if folder else None)

    def add_text(self, path: str, text: str) -> None:
        content = text.encode(errors="replace")
        self._files[joined(path)] = _File(len(content), content)

    def forget(self, path: str) -> None:
        for name in self.under(path):
            self._files.pop(name, None)

    def under(self, path: str) -> list[str]:
        """The file at `path`, or all those in that folder."""
        return [name for name in list(self._files) if not path or f"{name}/".startswith(f"{path}/")]

    def has_content(self, path: str) -> bool:
        content = self._files[path].content if path in self._files else None
        return content.is_file() if isinstance(content, Path) else content is not None

    def listing(self, path: str) -> dict[str, FileInfo]:
        found = {}
        for name in self.under(path):
            if name != path:
                child, is_folder, _ = name[len(path) :].lstrip("/").partition("/")
                size = None if is_folder else self._files[name].size
                found[joined(path, child)] = FileInfo(joined(path, child), bool(is_folder), size)
        return found

    def copy_out(self, path: str, target: str) -> bool:
        """Returns False for a file that only the store has."""
        content = self._files[path].content if path in self._files else None
        if isinstance(content, bytes):
            Path(target).write_bytes(content)
            return True
        with suppress(FileNotFoundError):  # once delivered, it leaves the spool
            return content is not None and bool(shutil.copyfile(content, target))
        return False
