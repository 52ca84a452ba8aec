"""Has pictures drawn in a process of their own, which takes no time from the training's."""

import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...reports import findings
from ...runs.files import writer_of
from ...workers.process import WorkerLost, WorkerPool
from ...workers.server import call_by_name
from ..context import Context

# By name, since no other process imports matplotlib.
_PACKAGE = __name__.partition(".")[0]
_WARM_UP = partial(call_by_name, f"{_PACKAGE}.reports.drawing:warm_up")
# It lets the exporter import first: on two cores, both at once would take time from the training.
_pool = WorkerPool("drawing process", _WARM_UP, delay=2.5)


def start() -> None:
    """Let it import matplotlib while nobody waits."""
    _pool.start()


def draw(function: str, *arguments: object) -> Any:
    """Call a function of this package there, such as `views.figure:draw_journal`."""
    with _pool.lend() as worker:
        assert worker
        replies = worker.request(call_by_name, f"{_PACKAGE}.{function}", *arguments)
    if isinstance(reply := replies.get(), WorkerLost):
        raise reply
    drawn, error = pickle.loads(reply)
    if error:
        raise error
    return drawn


def log_charts(context: Context, named: Mapping[str, findings.Chart], what: str) -> None:
    """`named` has the charts by their paths in the run."""

    def draw_and_log() -> None:
        files = draw("reports.drawing:as_png_files", named)
        if not context.is_finished:
            context.recording.log_files("", writer_of(files))

    if named:
        context.in_background(draw_and_log, what)
