"""How the files that the plugin logs unasked are told from the script's, which they never replace.

A run's tags list a digest of each such file's content. Whatever else it holds is the script's.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

TAG = "mlflow.paddle.files."  # each writer has one tag, so that none overwrites another's
_ASIDE = "paddle_autolog"


def aside(path: str) -> str:
    """Where a file of the plugin's goes if the script has its path."""
    return path if path.startswith(f"{_ASIDE}/") else f"{_ASIDE}/{path}"


def digest_of(file: Path) -> str:
    digest = hashlib.sha256()
    with open(file, "rb") as content:
        while block := content.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:12]


def listed_in(tags: Mapping[str, str]) -> set[str]:
    return {word for name, text in tags.items() if name.startswith(TAG) for word in text.split()}
