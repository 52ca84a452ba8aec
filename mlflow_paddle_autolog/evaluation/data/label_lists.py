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
_FILES_OF_NAMES = ("label.txt", "labels.txt", "label_list.txt")


def numbered_lines(text: str) -> Iterator[tuple[str, str]]:
    """Those that are not blank. Only a line feed or a carriage return ends one."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield f"line {number}", line.removesuffix("\n")


def _split(line: str, wanted: Wanted) -> tuple[Any, str | None]:
    if not wanted.takes_files:
        if not wanted.label_names:
            return line, None
        *texts, label = line.split("\t") if "\t" in line else (line, None)
        return texts if texts[1:] else texts[0], label
    if "\t" in line:
        path, _, label = line.partition("\t")
        return path, label
    found = _PATH_AND_LABEL.fullmatch(line)
    return (found[1], found[2]) if found else (line, None)


def _examples(path: Path, text: str, wanted: Wanted) -> Iterator[Example]:
    locate = Locator(path, wanted)
    for line, written in numbered_lines(text):
        content, label = _split(written, wanted)
        if wanted.label_names and label is None:
            raise refuse(f"{path}, {line}: {written[:80]!r} has no label after a tab.")
        content = locate(content) if wanted.takes_files else content
        yield Example(str(path), line, content, locate(label) if wanted.label_is_file else label)


def _classes_beside(path: Path) -> list[str] | None:
    for other in (path.with_name(name) for name in _FILES_OF_NAMES):
        if other.is_file() and not other.samefile(path):
            text = decode(other.read_bytes())
            # One that names pictures is another list of examples.
            return None if re.search(rf"(?i){PICTURE}\s", text) else label_names(text)
    return None


def of_list(path: Path, text: str, wanted: Wanted) -> Data:
    if wanted.kind == "tensors":
        raise refuse(f"{path} is no table with a header, and the model takes no files or texts.")
    read = partial(_examples, path, text, wanted)
    if not wanted.takes_files:
        return Data(path.name, read, path)
    return Data(path.name, read, path, numbers="positions", classes=_classes_beside(path))
