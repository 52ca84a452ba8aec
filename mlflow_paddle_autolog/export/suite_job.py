"""Has a suite's own exporter write its graph, outside the training process."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..serving.graphs import format_mode, short_reason
from ..workers.process import WorkerLost, environment
from .process import Export

Write = Callable[[Any, Path, Path], None]  # takes the settings, the weights and a folder


class NotExported(Exception):
    pass


def _in_exporter(
    path: list[str], variables: dict[str, str], start: Path, is_old: bool, write: Write, *given: Any
) -> None:
    sys.path[:] = path
    # A suite written for Paddle 2 expects `to_static` to convert the whole network.
    os.environ.update(variables, ENABLE_FALL_BACK="False")
    os.chdir(start)
    os.dup2(2, 1)  # PaddleDetection prints why it gives up, and exits
    try:
        with format_mode(".pdmodel") if is_old else nullcontext():
            write(*given)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise NotExported(short_reason(error).rstrip(".")) from None


def export(
    export: Export, write: Write, settings: Any, weights: Path, scratch: Path, start: Path
) -> Path:
    """Returns the folder that it wrote. `start` is where the paths in the settings lead from."""
    import paddle

    reasons: list[str] = []
    # Paddle 3 can still write the graphs of Paddle 2, which is all that an older suite knows.
    for is_old in (False,) if paddle.__version__.startswith("2.") else (False, True):
        (folder := scratch / f"attempt_{len(reasons)}").mkdir()
        given = list(sys.path), environment(), start, is_old, write, settings, weights, folder
        try:
            export.call(_in_exporter, *given, is_last=True)
            return folder
        except NotExported as error:
            reasons.append(str(error))
        except WorkerLost as error:
            raise NotExported(str(error)) from None
    raise NotExported(reasons[0])
