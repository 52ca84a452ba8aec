"""Chooses the reader for what the user has given."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ...parsing import decode
from ...serving import tables
from ...serving.errors import refuse
from . import coco, datasets, folders, label_lists, table_files
from .examples import Data, Wanted
from .rows import examples_in, label_keys, picture_key, text_names

_TABLES, _JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
LISTINGS = (*_TABLES, *_JSON_LINES, ".json", ".parquet", ".txt", ".list")
_MOST_BYTES = 2**31

Rows = Callable[[], Iterable[tuple[str, Any]]]


def _of_rows(name: str, rows: Rows, wanted: Wanted, path: Path | None = None) -> Data:
    return Data(name, lambda: examples_in(str(path or name), rows(), wanted, path), path)


def _rows_of(table: pd.DataFrame) -> Rows:
    if table.columns.has_duplicates:
        raise refuse(
            f"The table has the column {table.columns[table.columns.duplicated()][0]!r} twice."
        )
    return lambda: (
        (f"row {at}", dict(zip(table.columns, cells, strict=True)))
        for at, cells in enumerate(table.itertuples(index=False, name=None))
    )


def _has_header(path: Path, text: str, wanted: Wanted) -> bool:
    first, separator = table_files.header_of(text)
    names = [name.strip(' "') for name in first.split(separator)]
    if wanted.takes_files:
        has_file = re.search(rf"(?i)({folders.PICTURE}|\.pdf)\b", first)
        is_named = names[1:] and picture_key(names) is not None
        return not has_file and bool(is_named or path.suffix.lower() in _TABLES)
    if wanted.kind == "text" and path.suffix.lower() in _TABLES and not wanted.label_names:
        known = [*wanted.columns, *wanted.inputs, "text", "input", "prompt", "messages", "0"]
        if not (tables.matched(set(names), known) or text_names(list(set(names)), wanted)):
            raise refuse(
                f"{path} needs a header that names `text`, and begins with {first[:80]!r}."
            )
    is_known = len(set(names)) == len(names) and label_keys(names, wanted) and wanted.label_names
    return bool(is_known or wanted.kind == "tensors" or path.suffix.lower() in _TABLES)


def _of_json(path: Path, text: str, wanted: Wanted) -> Data:
    first, *others = [row for _, row in label_lists.numbered_lines(text[: 2**20])][:2] or [""]
    if path.suffix.lower() in _JSON_LINES or (others and first.rstrip().endswith("}")):
        return _of_rows(path.name, lambda: table_files.json_rows(path, text), wanted, path)
    content = table_files.parsed(text, str(path))
    if isinstance(content, dict) and "images" in content:
        return coco.of_coco(path, content, wanted)
    records = content if isinstance(content, list) else [content]
    rows = [(f"item {at}", record) for at, record in enumerate(records)]
    return _of_rows(path.name, lambda: rows, wanted, path)


def _of_file(path: Path, wanted: Wanted) -> Data:
    if (suffix := path.suffix.lower()) not in LISTINGS:
        raise refuse(f"{path} is neither a folder nor one of {', '.join(LISTINGS)}.")
    if path.stat().st_size > _MOST_BYTES:
        raise refuse(f"{path} is larger than {_MOST_BYTES // 2**30} GB. Split it.")
    if suffix == ".parquet":
        try:
            return _of_rows(path.name, _rows_of(pd.read_parquet(path)), wanted, path)
        except ValueError as error:
            raise refuse(f"{path} cannot be read: {error}") from None
    text = decode(path.read_bytes())
    if suffix in (".json", *_JSON_LINES):
        return _of_json(path, text, wanted)
    if not _has_header(path, text, wanted):
        return label_lists.of_list(path, text, wanted)
    numbers = wanted.kind == "tensors"
    return _of_rows(
        path.name, lambda: table_files.csv_rows(path, text, has_numbers=numbers), wanted, path
    )


def _read(data: Any, wanted: Wanted) -> Data:
    if isinstance(data, (str, os.PathLike)):
        if not (path := Path(data).expanduser()).exists():
            raise refuse(f"There is no file or folder {path}.")
        return folders.of_folder(path, wanted) if path.is_dir() else _of_file(path, wanted)
    data = tables.with_names(data)
    if isinstance(data, dict) or tables.is_records(data):
        try:
            data = pd.DataFrame(
                {k: list(v) for k, v in data.items()} if isinstance(data, dict) else data
            )
        except (ValueError, TypeError) as error:
            raise refuse(f"`data` is no table: {error}.") from None
    if isinstance(data, pd.DataFrame):
        return _of_rows("DataFrame", _rows_of(data), wanted)
    return datasets.of_dataset(data, wanted)


def read(data: Any, wanted: Wanted) -> Data:
    return replace(_read(data, wanted), found=wanted.found)
