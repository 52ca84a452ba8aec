"""Joins the files of MLflow's `log_table`, and the tags that list them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .operations import MAX_TAG_LENGTH
from .reader import JournalError

LISTING_TAG = "mlflow.loggedArtifacts"
SUFFIXES = (".json", ".parquet")


def _numbered(columns: Sequence[Any]) -> list[tuple[str, int]]:
    """Two columns may have one name."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in map(json.dumps, columns):
        seen[name] += 1
        numbered.append((name, seen[name]))
    return numbered


def _join_json(parts: Sequence[Path], target: Path) -> None:
    """Not through pandas, which would round the numbers and guess at the types."""
    rows: list[dict[tuple[str, int], Any]] = []
    columns: dict[tuple[str, int], Any] = {}
    for part in parts:
        table = json.loads(part.read_bytes())
        names = _numbered(table["columns"])
        columns |= zip(names, table["columns"], strict=True)
        rows += (dict(zip(names, row, strict=True)) for row in table["data"])
    data = [[row.get(name) for name in columns] for row in rows]
    joined = {"columns": list(columns.values()), "data": data}
    target.write_text(json.dumps(joined, separators=(",", ":")), encoding="ascii")


def _join_parquet(parts: Sequence[Path], target: Path) -> None:
    import pandas as pd

    pd.concat(map(pd.read_parquet, parts), ignore_index=True).to_parquet(target, index=False)


def join(path: str, parts: Sequence[Path], target: Path) -> None:
    """Write the rows of all `parts` of the table `path`. A cell that a part lacks is empty."""
    try:
        (_join_parquet if path.endswith(".parquet") else _join_json)(parts, target)
    except (ValueError, TypeError, KeyError) as error:
        raise JournalError(f"{path!r} is no table that these rows fit into: {error!r}") from error


def is_listed(path: str, run_tags: Mapping[str, str]) -> bool:
    return json.dumps(path) in run_tags.get(LISTING_TAG, "")


def joined_listing(*tags: str) -> str:
    """A tag that lists the tables of all these. It has room for the latest hundred or so."""
    listed: list[Any] = []
    for tag in tags:
        with suppress(ValueError, TypeError):  # a tag can be edited
            listed += [entry for entry in json.loads(tag) if entry not in listed]
    while len(text := json.dumps(listed)) > MAX_TAG_LENGTH:
        listed.pop(0)
    return text
