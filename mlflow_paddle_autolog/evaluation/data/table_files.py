"""The rows of CSV files and of JSON Lines, each with the line on which it begins."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...serving import tables
from ...serving.errors import refuse
from .label_lists import numbered_lines, unquoted

_LONGEST_CELL = 2**30
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise refuse(f"{place}: it is not JSON ({str(error)[:200]}).") from None


def json_rows(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    return ((line, parsed(row, f"{path}, {line}")) for line, row in numbered_lines(text))


def _cells(path: Path, text: str, separator: str) -> Iterator[tuple[str, list[str]]]:
    if separator == "\t":  # where a quotation mark is mostly a part of the text
        yield from ((at, [*map(unquoted, row.split("\t"))]) for at, row in numbered_lines(text))
        return
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader, number = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True), 1
    try:
        for cells in reader:
            yield f"line {number}", cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise refuse(f"{path}, line {number}: its quotation marks are wrong ({error}).") from None


def header_of(text: str) -> tuple[str, str]:
    """The first line that is not blank, and its separator. Excel's `sep=;` names that."""
    first = next((row for _, row in numbered_lines(text[: 2**20])), "")
    return first, first[4] if re.fullmatch(r"(?i)sep=.", first) else tables.separator_of(first)


def csv_rows(path: Path, text: str, *, has_numbers: bool) -> Iterator[tuple[str, dict[str, str]]]:
    """Cells stay text. With numbers, a comma beside semicolons is a decimal point."""
    first, separator = header_of(text)
    rows = (row for row in _cells(path, text, separator) if any(map(str.strip, row[1])))
    if first.lower() == f"sep={separator}":
        next(rows)
    line, names = next(rows, ("", []))
    names = [name.strip() for name in names]
    if twice := [name for at, name in enumerate(names) if name and names.index(name) != at]:
        raise refuse(f"{path}, {line}: the column {twice[0]!r} is there twice.")
    given = list(filter(None, names))
    if all(map(_NUMBER.fullmatch, given)) and given != list(map(str, range(len(given)))):
        raise refuse(f"{path}, {line}: it has only numbers. The table needs a header.")
    has_commas = has_numbers and separator in ";\t" and re.search(r"\d,\d", text)
    for line, cells in rows:
        if len(cells) < len(names) - names[::-1].count("") or any(cells[len(names) :]):
            raise refuse(f"{path}, {line}: it has {len(cells)} cells, and the header {len(names)}.")
        if has_commas:
            cells = [tables.with_decimal_point(cell, f"{path}, {line}") for cell in cells]
        # A column without a name is pandas' index, or what a spreadsheet left.
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}
