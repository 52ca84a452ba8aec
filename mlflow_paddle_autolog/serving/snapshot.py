"""A loaded model's own copy of its files. The folder that it came from may change or go."""

import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .errors import mlflow_error

_CHUNK = 2**22


class Snapshot:
    """It lies in one nameless temporary file, which goes with the process however that ends."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        """`names` are those of files and folders, which need not exist."""
        paths = (path for name in names for path in [folder / name, *(folder / name).rglob("*")])
        self._spans: dict[str, tuple[int, int]] = {}
        try:
            with tempfile.TemporaryFile() as copy:
                for path in (path for path in paths if path.is_file() and path.suffix != ".pyc"):
                    start = copy.tell()
                    with open(path, "rb") as file:
                        shutil.copyfileobj(file, copy, _CHUNK)
                    self._spans[path.relative_to(folder).as_posix()] = start, copy.tell()
                copy.write(b"\n")  # an empty file cannot be mapped
                copy.flush()
                # Unlike a file, a map has no position that forked processes would share.
                self._bytes = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise mlflow_error(
                f"A loaded model keeps a copy of its files in {tempfile.gettempdir()}, and that "
                f"failed: {error}. TMPDIR chooses another folder."
            ) from None

    def files(self) -> dict[str, bytes]:
        return {name: self._bytes[start:end] for name, (start, end) in self._spans.items()}

    def write(self, folder: Path, beginning: str = "") -> None:
        """Write the files whose paths begin so."""
        for name, (start, end) in self._spans.items():
            if name.startswith(beginning):
                (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(path, "wb") as file:
                    for at in range(start, end, _CHUNK):
                        file.write(self._bytes[at : min(at + _CHUNK, end)])

    def open(self, name: str, open_at: Callable[[Path], Any]) -> Any:
        """What `open_at` makes of a temporary copy of the file, folder or prefix `name`."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.write(Path(folder), name)
            return open_at(Path(folder, name))
