"""Takes the secrets out of files that are about to be published."""

import json
import re
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import yaml

from .texts import public_settings, public_text

# Vocabularies, labels, graphs and weights are no settings. A model needs them byte for byte.
_SETTINGS = re.compile(
    r"(?i).*(config|_args|arguments|results?|score)\.json|(?!conda\.|python_env\.).*\.ya?ml"
)
_VOCABULARY = re.compile(r"vocab\..*|tokenizer\.json|added_tokens\.json|.*\.model")
_TEXTS = re.compile(r"(?i).*\.log")


def _special_tokens(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a tokenizer's settings that are words of its vocabulary, which no secret is."""
    if not path.name.startswith("tokenizer"):
        return {}
    named = {k: v for k, v in settings.items() if str(k).endswith("_token") and isinstance(v, str)}
    doubtful = named.items() - public_settings(named).items()
    files = [each for each in path.parent.iterdir() if _VOCABULARY.fullmatch(each.name)]
    known = b"".join(each.read_bytes() for each in files) if doubtful else b""
    return {k: v for k, v in doubtful if v.encode() in known or json.dumps(v).encode() in known}


def _clean_settings(path: Path) -> None:
    from ..parsing import UnreadableFile, read_settings

    try:
        settings, is_json = read_settings(path), path.suffix.lower() == ".json"
    except UnreadableFile:
        _clean_text(path)
        return
    if (public := public_settings(settings) | _special_tokens(path, settings)) != settings:
        text = (
            json.dumps(public, indent=2)
            if is_json
            else yaml.safe_dump(public, allow_unicode=True, sort_keys=False)
        )
        path.write_text(text, encoding="utf-8")


def _clean_text(path: Path) -> None:
    text = path.read_bytes().decode(errors="surrogateescape")
    if (public := public_text(text)) != text:
        path.write_bytes(public.encode(errors="surrogateescape"))


def _clean_archive(path: Path) -> None:
    """PaddleX packs its whole output folder, with all that the suite printed."""
    with tempfile.TemporaryDirectory() as scratch:
        cleaned = Path(scratch, "archive")
        with tarfile.open(path) as old, tarfile.open(cleaned, "w") as new:
            for member in old:
                name, content = member.name.rpartition("/")[2], old.extractfile(member)
                if member.isfile() and content and _SETTINGS.fullmatch(name):
                    file = Path(scratch, f"member{Path(name).suffix}")
                    file.write_bytes(content.read())
                    _clean_settings(file)
                    member.size = file.stat().st_size
                    with open(file, "rb") as public:
                        new.addfile(member, public)
                elif not _TEXTS.fullmatch(name):
                    new.addfile(member, content if member.isfile() else None)
        shutil.copyfile(cleaned, path)


def clean_files(folder: Path) -> None:
    """Rewrite the settings, logs and archives in a folder of ours that hold a secret."""
    for path in filter(Path.is_file, sorted(folder.rglob("*"))):
        if _SETTINGS.fullmatch(path.name):
            _clean_settings(path)
        elif _TEXTS.fullmatch(path.name):
            _clean_text(path)
        elif path.suffix == ".tar" and tarfile.is_tarfile(path):
            _clean_archive(path)
