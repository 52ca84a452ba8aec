"""Tracking URIs as a journal may hold them: without credentials, and valid from any folder."""

import os
import re
from urllib.parse import urlsplit

# Up to the `@`. A password, unlike a port, may hold an unescaped `/` or `?`.
_USER = re.compile(r"^(?:[^/?]*@|[^/?:\[]*:(?!\d+(?:[/?]|$))[^@]*@)")
_SECRET_PARAMETER = re.compile(
    r"user|uid|pass|pwd|token|secret|key|sig|credential|auth|odbc_connect", re.IGNORECASE
)


def storable(uri: str) -> str:
    if uri.startswith("sqlite:///") and ":memory:" not in uri and "///file:" not in uri:
        return "sqlite:///" + os.path.abspath(uri.removeprefix("sqlite:///"))
    scheme, separator, rest = uri.partition("://")
    if not separator:
        return uri if urlsplit(uri).scheme or uri.startswith("databricks") else os.path.abspath(uri)
    if scheme in ("file", "sqlite"):
        return uri
    address, _, query = _USER.sub("", rest).partition("?")
    kept = [p for p in query.split("&") if p and not _SECRET_PARAMETER.search(p.split("=")[0])]
    return f"{scheme}://{address.rstrip('/')}" + (f"?{'&'.join(kept)}" if kept else "")


def with_credentials(stored: str, current: str | None) -> str:
    """Prefer the URI in force, credentials and all, where it names the same store."""
    return current if current and storable(current) == stored else stored


def is_local(uri: str) -> bool:
    return urlsplit(uri).scheme in ("", "file", "sqlite") and not uri.startswith("databricks")
