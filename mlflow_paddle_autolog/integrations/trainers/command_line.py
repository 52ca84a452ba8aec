"""A training that `paddleformers-cli` runs: its settings' data sets, and its chat template."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.facts import Description
from ...upstream import formers_cli
from ...upstream.tokenizer_calls import unwatched

_CHUNK = 2**20
_MOST_READ = 64 * _CHUNK  # of one file; with its size, that tells corpora apart


def _digest(path: Path) -> str:
    found = hashlib.sha256()
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        found.update(str(file.stat().st_size).encode())
        with open(file, "rb") as opened:
            while opened.tell() < _MOST_READ and (chunk := opened.read(_CHUNK)):
                found.update(chunk)
    return found.hexdigest()


def data_files(settings: Mapping[str, Any], context: str) -> dict[str, str]:
    """By path, the digest of each. A hub's name is its own."""
    names = str(settings.get(f"{context}_dataset_path") or "").replace(" ", "").split(",")
    paths = (name.partition("#")[0] for name in names if name)  # a number of rows may follow
    return {path: _digest(Path(path)) if Path(path).exists() else path for path in paths}


def with_chat_format(known: Description) -> Description:
    with unwatched():
        template, last_text = formers_cli.chat_format(known.tokenizer)
    return replace(known, chat_template=template, last_text=last_text)
