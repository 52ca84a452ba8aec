"""Tracking URIs as a journal may hold them: without credentials, and valid from any folder."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..credentials import url_without_credentials


@dataclass(frozen=True, repr=False)
class Target:
    """Where a run goes. These URIs may carry credentials, so they stay in memory."""

    tracking_uri: str
    registry_uri: str | None = None


def storable(uri: str) -> str:
    if uri.startswith("sqlite:///") and ":memory:" not in uri and "///file:" not in uri:
        return "sqlite:///" + os.path.abspath(uri.removeprefix("sqlite:///"))
    scheme, separator, _ = uri.partition("://")
    if not separator:
        return uri if urlsplit(uri).scheme or uri.startswith("databricks") else os.path.abspath(uri)
    return uri if scheme in ("file", "sqlite") else url_without_credentials(uri)


def with_credentials(stored: str, current: str | None) -> str:
    """Prefer the URI in force, credentials and all, where it names the same store."""
    return current if current and storable(current) == stored else stored


def is_local(uri: str) -> bool:
    return urlsplit(uri).scheme in ("", "file", "sqlite") and not uri.startswith("databricks")
