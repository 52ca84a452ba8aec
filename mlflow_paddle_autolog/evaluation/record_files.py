"""Writes records as JSON Lines or as CSV, while they come."""

import io
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..training.media import as_csv

Record = Mapping[str, Any]


def _plain(value: Any) -> Any:
    """As JSON holds it, which has no NaN."""
    if getattr(value, "dtype", None) == "float32" and getattr(value, "ndim", 2) < 2:
        value = value.astype(str).astype(float)  # 0.1, and not 0.10000000149
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [each if type(each) is int else _plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


class JsonLines:
    def __init__(self, file: TextIO) -> None:
        self.file = file

    def write(self, records: Iterable[Record]) -> None:
        self.file.writelines(_json(_plain(record)) + "\n" for record in records)
        self.file.flush()

    def finish(self) -> None:
        pass


class Csv(JsonLines):
    """The first answer tells the columns, so errors before it wait. A list is JSON in its cell."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._columns: list[str] = []
        self._waiting: list[Record] = []

    def write(self, records: Iterable[Record]) -> None:
        self._waiting += (new := list(map(_plain, records)))
        if self._columns or any("error" not in record for record in new):
            self.finish()

    def finish(self) -> None:
        records, self._waiting, is_begun = self._waiting, [], bool(self._columns)
        if not is_begun:
            keys = (key for record in records for key in record if key != "error")
            self._columns = [*dict.fromkeys(keys), "error"]
        cells = ([record.get(key) for key in self._columns] for record in records)
        rows = [[_json(c) if isinstance(c, (list, dict)) else c for c in row] for row in cells]
        if rows:
            self.file.write(as_csv(*(rows[0], rows[1:]) if is_begun else (self._columns, rows)))
        self.file.flush()


@contextmanager
def opened(path: Path | None) -> Iterator[JsonLines]:
    """Without a path, it is standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield JsonLines(sys.stdout)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    is_csv = path.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # without the mark, Excel garbles Chinese
    with open(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = (Csv if is_csv else JsonLines)(file)
        try:
            yield writer
        finally:
            writer.finish()
