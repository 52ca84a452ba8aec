"""The process that draws live curves. It follows a journal, and answers each line with a PNG.

Drawing takes a fifth of a second and holds the GIL, so it happens here and not in the trainer.
"""

import base64
import json
import os
import signal
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..journal.operations import Tags
from ..journal.reader import Journal
from .figure import draw
from .series import Points, RunSeries, Series, collect, make_series

# Thinned as it grows, so that a long run takes no longer to draw than a short one.
_BUCKETS_KEPT = 4000


def read_new_points(journal: Journal, offset: int, run: RunSeries) -> int:
    fresh: Points = defaultdict(list)
    tags: list[Tags] = []
    for operation, _, end in journal.entries(offset):
        offset = end
        if operation:
            collect(operation, fresh, tags)
    grown = {}
    for key, points in fresh.items():
        parts = [*filter(None, [run.metrics.get(key)]), make_series(points)]
        joined = Series(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        grown[key] = joined.in_order().thinned(_BUCKETS_KEPT)
    run.update(grown, tags)
    return offset


def serve() -> None:
    # Interrupting the kernel signals its whole process group, and the last figure is still due.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)
    run, offset = None, 0
    for request in map(json.loads, sys.stdin):
        journal = Journal(Path(request["journal"]))
        run = run or RunSeries(journal.header.run_name, journal.header.start_time)
        offset = read_new_points(journal, offset, run)
        print(base64.b64encode(draw([run], request["x"])._repr_png_()).decode(), flush=True)
