"""Replaces the exporter's copy of a network by a pickle of what predicting needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..export import answers, jobs
from ..export.copying import pruning, secret_entries
from ..export.messages import SCRATCH, BadCopy, Incomplete, InputRefused, NetworkCopy
from ..export.process import Export
from ..export.sample import Sample
from ..faults import describe
from ..serving import pickles
from ..serving.engines import Arrays, Kernels
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from .live import NotRunnable
from .state import TrainState

_MOST_VALUES_TO_ADD = 64


@contextmanager
def pickling() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_interruption(error) or isinstance(error, OSError):
            raise
        raise BadCopy(f"pickling it raises {describe(error)}") from None


def write(
    network: Any, copy: NetworkCopy, widen: bool, sample: Sample | None, export: Export
) -> tuple[set[str], bool]:
    """Returns the packages that it needs, and whether it was checked on `sample`.

    There, the exporter finds what is read by a name that only running the code shows.
    """
    prefix: Path = copy.prefix
    (stored := prefix.parent / SCRATCH / "stored.pkl").parent.mkdir(exist_ok=True)
    weights, wanted, is_checked = TrainState(network).weights(), set[str](), False
    while True:
        with pickling():
            packages = pruning.write(network, weights, stored, widen=widen, wanted=wanted)
        try:
            with suppress(WorkerLost, InputRefused):
                if sample:
                    export.call(jobs.check_stored, copy, stored, sample)
                    is_checked = True
        except Incomplete as error:
            if str(error) in wanted or len(wanted) == _MOST_VALUES_TO_ADD:
                raise BadCopy(f"it reads {error} in a way that cannot be followed") from None
            wanted.add(str(error))
        except BadCopy:  # not every error names the secret that it met, as that of `json` shows
            if secret_entries.AS_TEXT in wanted:
                raise
            wanted.add(secret_entries.AS_TEXT)
        else:
            stored.replace(prefix.with_suffix(".pkl"))
            return packages, is_checked


def probe_for(
    sample: Sample, ask: Callable[[Sample, int], list[Arrays]], kernels: Kernels
) -> dict[str, Any] | None:
    """None if the network refuses made-up rows, or answers otherwise each time."""
    like = next(iter(answers.questions_for(sample, [])), sample)
    shapes, dtypes = zip(*((array.shape, array.dtype) for array in like.arrays), strict=True)
    made_up = replace(like, arrays=pickles.probe_inputs(shapes, dtypes))
    try:
        drawn = ask(made_up, 4)
    except (NotRunnable, InputRefused, BadCopy, WorkerLost):
        return None
    return (
        pickles.record_probe(made_up.arrays, drawn[0], kernels)
        if answers.is_steady(drawn, "same")
        else None
    )
