"""Writes a table as CSV that MLflow's UI and a spreadsheet both show as it is."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return None if isinstance(value, float) and math.isnan(value) else value


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in [columns, *rows])
    return text.getvalue()
