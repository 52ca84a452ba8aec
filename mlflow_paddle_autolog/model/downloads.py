"""Brings a model's files to this machine. It needs no Paddle."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..signals.shutdown import at_exit
from ..upstream import mlflow_models

_PREFIX = "mlflow-paddle-model-"


class Download(NamedTuple):
    folder: Path
    is_temporary: bool


@contextmanager
def fetched(uri: str, dst_path: str | None) -> Iterator[Download]:
    """Without `dst_path`, a model that is on this machine is read where it lies."""
    download, is_local = mlflow_models.locate(uri)
    if dst_path is not None or is_local:
        yield Download(Path(download(dst_path)).absolute(), False)
    else:
        with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as scratch:
            yield Download(Path(download(scratch)).absolute(), True)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


def add_code_to_path(download: Download, flavor: Mapping[str, Any]) -> None:
    """The model's `code_paths` stay until the process ends, since `forward` may import them."""
    folder = download.folder
    if download.is_temporary and flavor.get("code"):
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        at_exit(partial(_remove, folder, os.getpid()))
        shutil.copytree(download.folder / flavor["code"], folder / "code")
        flavor = {"code": "code"}
    mlflow_models.add_code_to_path(folder, flavor)
