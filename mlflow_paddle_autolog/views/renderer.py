"""Follows a journal and draws its curves, in the process that draws.

Drawing takes a fifth of a second and holds the GIL, so it happens here and not in the trainer.
"""

import base64
import gc
from pathlib import Path

import numpy as np

from ..journal.operations import Tags
from ..journal.reader import Journal
from ..runs.reader import as_series, points_by_key
from .figure import draw
from .series import RunSeries, Series, make_series

# Thinned as it grows, so that a long run takes no longer to draw than a short one.
_BUCKETS_KEPT = 4000

_followed: dict[Path, tuple[RunSeries, int]] = {}  # with the offset that has been read
gc.freeze()  # or the collection after each drawing would walk all of MLflow


def read_new_points(journal: Journal, offset: int, run: RunSeries) -> int:
    entries, grown = list(journal.entries(offset)), {}
    tags = [entry.operation for entry in entries if isinstance(entry.operation, Tags)]
    for key, points in as_series(points_by_key(entry.operation for entry in entries)).items():
        parts = [*filter(None, [run.metrics.get(key)]), make_series(points)]
        joined = Series(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        grown[key] = joined.in_order().thinned(_BUCKETS_KEPT)
    run.update(grown, tags)
    return entries[-1].end if entries else offset


def draw_journal(folder: Path, x: str | None, is_last: bool) -> str:
    """Returns a PNG, as base64."""
    journal = Journal(folder)
    new = RunSeries(journal.header.run_name, journal.header.start_time), 0
    run, offset = _followed.pop(folder, new)
    offset = read_new_points(journal, offset, run)
    if not is_last:
        _followed[folder] = run, offset
    return base64.b64encode(draw([run], x)._repr_png_()).decode()
