"""Tracking URIs as a journal may hold them: without credentials, and valid from any folder."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

from mlflow.utils.file_utils import local_file_uri_to_path

from ..credentials import url_without_credentials
from ..upstream import forks, store_hooks


@dataclass(frozen=True, repr=False)
class Target:
    """Where a run goes. These URIs may carry credentials, so they stay in memory."""

    tracking_uri: str
    registry_uri: str | None = None  # by default, the one that MLflow gives this store

    @property
    def uris(self) -> tuple[str, str | None]:
        return self.tracking_uri, self.registry_uri


def anchored(uri: str) -> str:
    """The same store from any folder, for a script may change its own while it trains."""
    is_path = not ("://" in uri or urlsplit(uri).scheme or uri.startswith("databricks"))
    return os.path.abspath(uri) if is_path else store_hooks.pinned(uri)


def storable(uri: str) -> str:
    scheme, separator, _ = uri.partition("://")
    if separator and scheme not in ("file", "sqlite"):
        return url_without_credentials(uri)
    return anchored(uri)


def with_credentials(stored: str, current: str | None) -> str:
    """Prefer the URI in force, credentials and all, where it names the same store."""
    return current if current and storable(current) == stored else stored


def is_local(uri: str) -> bool:
    return urlsplit(uri).scheme in ("", "file", "sqlite") and not uri.startswith("databricks")


def local_path(uri: str) -> str | None:
    """The file or the folder of a local store."""
    if uri.startswith("sqlite:///"):
        return anchored(uri).removeprefix("sqlite:///").partition("?")[0]
    return local_file_uri_to_path(uri) if is_local(uri) else None


def is_locked(uri: str, seconds: float = 1) -> bool:
    """Whether another connection keeps this SQLite database for so long, and writes nothing."""
    if not ((path := local_path(uri)) and os.path.isfile(path)):
        return False
    written_at = os.path.getmtime(path)
    try:
        with (
            forks.between_forks(),
            closing(sqlite3.connect(path, timeout=seconds)) as db,
        ):
            db.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        return "locked" in str(error) and os.path.getmtime(path) == written_at
    return False
