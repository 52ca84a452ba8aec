"""Tells apart the input and the label in the rows of a table, wherever that is from."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...serving import tables
from ...serving.errors import refuse
from .examples import Example, Wanted
from .folders import Locator

_OF_A_PICTURE = ("image", "img", "file", "path", "file_name", "file_path", "image_path", "content")
_OF_TEXTS = (["text_a", "text_b"], ["sentence1", "sentence2"], ["text_a"], ["sentence"])


def _keys(row: Iterable[Any], names: Sequence[str]) -> list[Any] | None:
    by_name = {name: key for key, name in tables.matched(row, names).items()}
    return [by_name[name] for name in names] if len(by_name) == len(set(names)) else None


def label_keys(row: Sequence[Any], wanted: Wanted) -> list[Any] | None:
    """`row` has the names of its columns."""
    if wanted.targets:
        return _keys(row, wanted.targets)
    inputs = tables.matched(row, wanted.columns)
    others = [key for key in row if key not in inputs]
    return next(filter(None, (_keys(others, names) for names in wanted.label_names)), None)


def text_names(row: Sequence[Any], wanted: Wanted) -> dict[Any, str]:
    """What the model calls the columns that well-known data sets call otherwise."""
    if wanted.kind == "text" and not tables.matched(row, [*wanted.columns, "text"]):
        for keys in filter(None, (_keys(row, names) for names in _OF_TEXTS)):
            return dict(zip(keys, ("text", "text_pair"), strict=False))
    return {}


def picture_key(row: Sequence[Any]) -> Any:
    named = next(filter(None, (_keys(row, [name]) for name in _OF_A_PICTURE)), None)
    return named[0] if named else row[0] if len(row) == 1 else None


def _as_file(cell: Any, locate: Locator) -> Any:
    is_path = isinstance(cell, str) and "." in cell[-8:]  # base64 has no dot
    return locate(cell) if is_path or isinstance(cell, os.PathLike) else cell


class _Layout:
    def __init__(self, place: str, row: Sequence[Any], wanted: Wanted) -> None:
        self.labels = label_keys(row, wanted) if wanted.label_names else []
        if self.labels is None:
            usual = ", ".join(wanted.targets or wanted.label_names[0])
            raise refuse(
                f"{place}: there is no column {usual!r} among {list(map(str, row))[:30]}. Name the "
                "column of the right answers with `targets`."
            )
        if self.labels:
            wanted.found["targets"] = ", ".join(map(str, self.labels))
        others = [key for key in row if key not in self.labels]
        self.inputs = dict(zip(others, others, strict=True)) | text_names(others, wanted)
        self.picture = picture_key(others) if wanted.takes_files else None


def examples_in(
    source: str, rows: Iterable[tuple[str, Any]], wanted: Wanted, listing: Path | None = None
) -> Iterator[Example]:
    """Each of `rows` is a line's name and its cells by their columns."""
    locate, layouts = Locator(listing, wanted), dict[tuple[Any, ...], _Layout]()
    for line, row in rows:
        if not isinstance(row, Mapping):
            raise refuse(f"{source}, {line}: {repr(row)[:40]} has no named columns.")
        if (columns := tuple(row)) not in layouts:
            layouts = {columns: _Layout(f"{source}, {line}", columns, wanted)}
        layout = layouts[columns]
        labels = {str(key): row[key] for key in layout.labels or ()}
        label = next(iter(labels.values())) if len(labels) == 1 else labels
        content = {name: row[key] for key, name in layout.inputs.items()}
        if layout.picture is not None:
            content = _as_file(row[layout.picture], locate)
        yield Example(
            source, line, content, _as_file(label, locate) if wanted.label_is_file else label
        )
