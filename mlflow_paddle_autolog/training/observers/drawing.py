"""Has pictures drawn in a process of their own, which takes no time from the training's."""

import pickle
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...reports import charts
from ...runs.files import writer_of
from ...workers.process import Keeper, WorkerLost

if TYPE_CHECKING:
    from ..core import Training

# It lets the exporter import first: on two cores, both at once would take time from the training.
_keeper = Keeper("drawing process", charts.warm_up, delay=2.5)


def start() -> None:
    """Let it import matplotlib while nobody waits."""
    with _keeper.lend(wait=False):
        pass


def _draw(named: Mapping[str, charts.Chart]) -> dict[str, bytes]:
    with _keeper.lend() as worker:
        assert worker
        replies = worker.request(charts.as_png_files, named)
    if isinstance(reply := replies.get(), WorkerLost):
        raise reply
    files, error = pickle.loads(reply)
    if error:
        raise error
    return files


def log_charts(training: "Training", named: Mapping[str, charts.Chart], what: str) -> None:
    """`named` has the charts by their paths in the run."""

    def draw_and_log() -> None:
        files = _draw(named)
        if not training.is_finished:
            training.log_files("", writer_of(files))

    if named:
        training.in_background(draw_and_log, what)
