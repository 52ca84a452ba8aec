"""A loaded model's own copy of its files. The folder that it came from may change or go."""

import mmap
import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cloudpickle

from .config import Config
from .errors import mlflow_error

_CHUNK = 2**22


class Snapshot:
    """It lies in one nameless temporary file, which goes with the process however that ends.

    A language model's shards are too large to copy. Held open, they outlast their folder.
    """

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        """`names` are those of files and folders, which need not exist."""
        paths = (path for name in names for path in [folder / name, *(folder / name).rglob("*")])
        self._spans: dict[str, tuple[int, int]] = {}
        self._held: dict[str, tuple[int, int]] = {}  # a descriptor, and when the file was changed
        try:
            with tempfile.TemporaryFile() as copy:
                for path in (path for path in paths if path.is_file() and path.suffix != ".pyc"):
                    if path.suffix == ".safetensors":
                        weakref.finalize(self, os.close, held := os.open(path, os.O_RDONLY))
                        self._held[path.relative_to(folder).as_posix()] = (
                            held,
                            os.stat(held).st_mtime_ns,
                        )
                        continue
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
        found = {name: self._bytes[start:end] for name, (start, end) in self._spans.items()}
        for name, (held, changed_at) in self._held.items():
            if os.stat(held).st_mtime_ns != changed_at:
                raise mlflow_error(f"The model's file {name} has changed since it was loaded.")
            with mmap.mmap(held, 0, access=mmap.ACCESS_READ) as content:
                found[name] = content[:]
        return found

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


def _opener() -> Callable[..., Any]:
    # Nested, so that cloudpickle stores its code instead of its name.
    def open_model(files: dict[str, bytes], config: dict[str, Any]) -> Any:
        import importlib
        import sys
        import tempfile
        from pathlib import Path

        import yaml

        described = yaml.safe_load(files["MLmodel"])
        described["flavors"]["paddle"].pop("files", None)  # only those that predicting reads came
        flavor = described["flavors"]["python_function"]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, data in {**files, "MLmodel": yaml.safe_dump(described).encode()}.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            sys.path.insert(0, code := str(Path(folder, flavor.get("code") or "code")))
            try:
                importlib.import_module("mlflow.pyfunc")
                return importlib.import_module(flavor["loader_module"])._load_pyfunc(folder, config)
            finally:
                sys.path.remove(code)

    return open_model


class _Call:
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def reduction_of(files: dict[str, bytes], config: Config) -> tuple[Any, ...]:
    """Pickles a model as its files, for a process that has neither them nor this package."""
    return pickle.loads, (cloudpickle.dumps(_Call(_opener(), files, config)),)
