"""A loaded model's own copy of its files. The folder that it came from may change or go."""

import mmap
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import mlflow_error
from .manifest import GRAPH_SUFFIXES, Manifest

_OF_A_GRAPH = (*GRAPH_SUFFIXES, ".pdiparams", ".pdiparams.info")
_CHUNK = 2**22


def _needed(folder: Path, manifest: Manifest, for_onnx: bool) -> list[Path]:
    """The files that predicting reads."""
    steps = manifest.preprocessor or {}
    names = ["MLmodel", "code", steps.get("path"), steps.get("scaler")]
    suffixes = (".pkl", ".pdparams") if manifest.kind == "pickle" else _OF_A_GRAPH
    roots = [folder / name for name in names if name]
    if for_onnx:
        roots += folder.glob(f"{manifest.onnx}*")
    else:
        roots += [folder / (manifest.pickled_model + suffix) for suffix in suffixes]
    paths = (path for root in roots for path in [root, *root.rglob("*")])
    return [path for path in paths if path.is_file() and path.suffix != ".pyc"]


class Snapshot:
    """It lies in one nameless temporary file, which goes with the process however that ends."""

    def __init__(self, folder: Path, manifest: Manifest, *, for_onnx: bool) -> None:
        self._spans: dict[str, tuple[int, int]] = {}
        try:
            with tempfile.TemporaryFile() as copy:
                for path in _needed(folder, manifest, for_onnx):
                    start = copy.tell()
                    with open(path, "rb") as file:
                        shutil.copyfileobj(file, copy, _CHUNK)
                    self._spans[path.relative_to(folder).as_posix()] = start, copy.tell()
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

    @contextmanager
    def folder(self, beginning: str) -> Iterator[Path]:
        """Yield a temporary folder with the files whose paths begin so."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, (start, end) in self._spans.items():
                if name.startswith(beginning):
                    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "wb") as file:
                        for at in range(start, end, _CHUNK):
                            file.write(self._bytes[at : min(at + _CHUNK, end)])
            yield Path(folder)
