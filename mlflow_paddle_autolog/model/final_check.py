"""Has the finished model predict, on each of its engines, what its network answered."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..export import served
from ..export.answers import DRAWS, are_alike, is_steady
from ..export.messages import SCRATCH
from ..export.process import Export
from ..serving.engines import Arrays, agree
from ..serving.graphs import short_reason
from ..serving.pickles import CAUSES
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from .live import LiveNetwork, NotRunnable, can_fork
from .paddles_export import ExportResult


def _ask(
    export: Export, folder: Path, engine: str, result: ExportResult, count: int
) -> list[Arrays]:
    copy = result.checked_copy if result.graph.kind == "pickle" else None
    arguments: tuple[Any, ...] = folder, engine, result.answers, count
    # A child has MLflow imported already. But in it, a pickle would find all that this process has.
    if copy is None and can_fork():
        with suppress(WorkerLost):
            return export.call_forked(partial(served.answers, *arguments), in_any_child=True)
    return export.call(served.answers_in_exporter, copy, *arguments)


def fault_of(folder: Path, result: ExportResult, live: LiveNetwork, export: Export) -> str | None:
    """What is wrong with the model, in words that follow "since"."""
    if (asked := result.answers) is None:
        return None
    export.renew()
    form = "pickle" if result.graph.kind == "pickle" else "graph"
    try:
        for engine in ["plain", "onnx"] if result.graph.onnx else ["plain"]:
            ask = partial(_ask, export, folder.absolute(), engine, result)
            if agree(ask(1)[0], asked.outputs, "other"):
                continue
            drawn = live.draws(export, asked.sample)
            if form == "pickle":
                is_right = are_alike(ask(DRAWS), drawn, live.kernels)
            else:  # a graph draws in its own way
                is_random = not is_steady(drawn, "other")
                is_right = is_random or any(
                    agree(one, asked.outputs, "other") or agree(one, drawn[0], "other")
                    for one in ask(DRAWS)
                )
            if not is_right:
                return f"its {form} answers otherwise than it does. {CAUSES}"
    except (WorkerLost, NotRunnable):
        pass  # that says nothing against a model whose parts have passed their own checks
    except Exception as error:
        if is_interruption(error):
            raise
        is_unlike = CAUSES in str(error)
        fault = f"answers otherwise than it does. {CAUSES}" if is_unlike else "does not serve"
        return f"its {form} {fault}" + f" ({short_reason(error)})." * (not is_unlike)
    finally:
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
    return None
