"""The suites' lists, in which each line has a picture's path or a text, and then its label."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...parsing import decode, label_names
from ...serving.errors import refuse
from .examples import Data, Example, Wanted
from .folders import PICTURE, Locator

_PATH_AND_LABEL = re.compile(rf'(?i)\s*"?(.*?(?:{PICTURE}|\.pdf))"?(?:[\s,;](.*))?')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_FILES_OF_NAMES = ("label.txt", "labels.txt", "label_list.txt", "class_names.txt")


def numbered_lines(text: str) -> Iterator[tuple[str, str]]:
    """Those that are not blank. Only a line feed or a carriage return ends one."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield f"line {number}", line.removesuffix("\n")


def unquoted(cell: str) -> str:
    return found[1].replace('""', '"') if (found := _QUOTED.fullmatch(cell)) else cell


def _split(line: str, wanted: Wanted) -> tuple[Any, str | None]:
    if not wanted.takes_files:
        *texts, label = line.split("\t") if "\t" in line else (line, None)
        return texts if texts[1:] else texts[0], label
    if "\t" in line:
        path, _, label = line.partition("\t")
        return path, label
    found = _PATH_AND_LABEL.fullmatch(line)
    return (found[1], found[2] and unquoted(found[2])) if found else (line, None)


def _examples(path: Path, text: str, wanted: Wanted) -> Iterator[Example]:
    locate = Locator(path, wanted)
    for line, written in numbered_lines(text):
        content, label = _split(written, wanted)
        if wanted.label_names and label is None:
            raise refuse(f"{path}, {line}: {written[:80]!r} has no label after a tab.")
        if not (wanted.label_names or wanted.takes_files or label is None):
            raise refuse(
                f"{path}, {line}: what follows its tab may be a label or a second text. Give a "
                "table whose header names `text`, and any `text_pair`."
            )
        content = locate(content) if wanted.takes_files else content
        yield Example(str(path), line, content, locate(label) if wanted.label_is_file else label)


def _classes_beside(path: Path) -> list[str] | None:
    for other in (path.with_name(name) for name in _FILES_OF_NAMES):
        if other.is_file() and not other.samefile(path):
            text = decode(other.read_bytes())
            # One that names pictures, or has texts before its tabs, is another list of examples.
            if not re.search(rf"(?im){PICTURE}\s|^[\d ]*[^\d\s][^\t\n]*\t\S", text):
                return [name for name in label_names(text) or () if name != "__ignore__"]
    return None


def of_list(path: Path, text: str, wanted: Wanted) -> Data:
    read = partial(_examples, path, text, wanted)
    is_suites = wanted.takes_files and path.suffix.lower() not in (".csv", ".tsv")
    numbers: Any = "positions" if is_suites else "either"
    return Data(path.name, read, path, numbers=numbers, classes=_classes_beside(path))
