"""The artifacts of one run or model, as far as they were logged from here."""

import posixpath
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities import FileInfo

# `log_table` reads a table back to add rows to it, so the latest ones outlast their delivery.
MOST_TABLES, LARGEST_TABLE = 16, 4 * 2**20
_TABLE_SUFFIXES = (".json", ".parquet")


@dataclass
class _File:
    size: int
    staged: Path | None = None  # until it is delivered
    content: bytes | None = None


_tables: list[_File] = []


def joined(*parts: str | None) -> str:
    """An artifact's path in one spelling. The root is the empty path."""
    return posixpath.normpath("/".join(["/.", *filter(None, parts)])).lstrip("/")


class FileIndex:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def add_folder(self, path: str | None, sizes: Mapping[str, int], folder: Path | None) -> None:
        """Without a `folder`, the files went straight to the store."""
        for name, size in sizes.items():
            if replaced := self._files.get(joined(path, name)):
                replaced.content = None
            self._files[joined(path, name)] = _File(size, folder / name if folder else None)

    def note_name(self, path: str) -> None:
        """For a file that the store is known to have."""
        self._files.setdefault(joined(path), _File(0))

    def add_text(self, path: str, text: str) -> None:
        content = text.encode(errors="replace")
        self._files[joined(path)] = _File(len(content), content=content)

    def keep_if_table(self, path: str, source: Path) -> None:
        """For a file that was just added to the folder `path`."""
        file = self._files.get(joined(path, source.name))
        if file and source.suffix in _TABLE_SUFFIXES and file.size <= LARGEST_TABLE:
            file.content = source.read_bytes()
            kept = [*(table for table in _tables if table.content is not None), file]
            for table in kept[:-MOST_TABLES]:
                table.content = None
            _tables[:] = kept[-MOST_TABLES:]

    def forget(self, path: str) -> None:
        for name in self.under(path):
            self._files.pop(name, None)

    def under(self, path: str) -> list[str]:
        """The file at `path`, or all those in that folder."""
        return [name for name in list(self._files) if not path or f"{name}/".startswith(f"{path}/")]

    def has_content(self, path: str) -> bool:
        file = self._files.get(path, _File(0))
        return file.content is not None or bool(file.staged and file.staged.is_file())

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
        file = self._files.get(path, _File(0))
        if (content := file.content) is not None:
            Path(target).write_bytes(content)
            return True
        with suppress(FileNotFoundError):
            return file.staged is not None and bool(shutil.copyfile(file.staged, target))
        return False
