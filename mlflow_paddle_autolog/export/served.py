"""Asks a finished model, as a server would. Importing this takes MLflow and pandas."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..serving import predictor
from ..serving.engines import Arrays
from ..serving.snapshot import Snapshot
from ..upstream.paddle_tracing import leaving_nothing
from .answers import Answers, draws_of
from .job_environment import as_in_training_process
from .messages import SCRATCH, NetworkCopy

# Whatever the user has chosen, the model is to take the network's tensors and to give them.
_AS_THE_NETWORK = {"task": "tensors", "output": "raw", "batch_size": "auto", "device": "cpu"}
_AS_THE_NETWORK |= dict.fromkeys(["allow_missing", "raw_pixels"], True)  # type: ignore[arg-type]


class _InPlace(Snapshot):
    """The folder outlasts this model, so its files need no copy."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self._folder = folder

    def open(self, name: str, open_at: Callable[[Path], Any]) -> Any:
        return open_at(self._folder / name)


def _arrays(answer: Any, expected: Arrays) -> Arrays:
    found = list(map(np.asarray, answer.values() if isinstance(answer, Mapping) else [answer]))
    is_table = len(found) == len(expected) == 1 and expected[0].ndim < 2  # which has two axes
    return [found[0].reshape([-1] * expected[0].ndim)] if is_table else found


def answers(folder: Path, engine: str, asked: Answers, count: int) -> list[Arrays]:
    model = predictor.open_model(folder, _AS_THE_NETWORK | {"engine": engine}, _InPlace)
    request = asked.sample.as_model_input()
    return draws_of(lambda: _arrays(model.predict(request), asked.outputs), count)


def answers_in_exporter(copy: NetworkCopy | None, folder: Path, *others: Any) -> list[Arrays]:
    """`copy` is for a pickle, which gets its libraries, and none of the script's changes."""
    unchanged = copy and replace(copy, rest=pickle.dumps(([], {}, None)))
    with as_in_training_process(unchanged) if unchanged else leaving_nothing(folder / SCRATCH):
        return answers(folder, *others)
