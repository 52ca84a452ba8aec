"""Reads from metrics' names what a run did not record. Nothing else guesses from names.

It serves the runs of stock and of earlier releases, the metrics that a script logs through MLflow
itself, and the last steps of a process that was killed.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from mlflow.entities import Run as StoredRun

from ..journal.operations import MAX_TAG_LENGTH, Points
from ..journal.reader import Journal
from ..upstream import mlflow_store
from . import tags
from .position import Position
from .tags import SUMMARY, Axis, Meaning

_BY_STEP = "mlflow.paddle.by_step"  # on an epoch axis, the keys that count steps, as JSON
_SUMMARY = re.compile(
    r"stopped_(epoch|step)|best_(value|epoch|step|score)|early_stopped|evaluate_.*|system/.*"
)


def axis_of(run_tags: Mapping[str, str], keys: Collection[str]) -> Axis:
    """Stock leaves no tag, but logs the number of each epoch's last step."""
    axis = run_tags.get(tags.AXIS) or ("epoch" if "step" in keys else "step")
    return "epoch" if axis == "epoch" else "step"


def meanings_of(keys: Collection[str], run_tags: Mapping[str, str]) -> dict[str, Meaning]:
    """The recorded meaning of each key that has one, and a guess for each of the others."""
    recorded, axis = tags.meanings_in(run_tags), axis_of(run_tags, keys)
    by_step: set[str] = set()
    with suppress(ValueError, TypeError):  # a tag is cut where it is too long
        by_step = set(json.loads(run_tags.get(_BY_STEP, "[]")))
    return {k: recorded.get(k) or _guess(k, "step" if k in by_step else axis) for k in keys}


def _guess(key: str, axis: Axis) -> Meaning:
    if _SUMMARY.fullmatch(key):
        return SUMMARY
    if tags.eval_name(key) is not None:
        return Meaning(axis, "eval")
    return Meaning("step" if key.endswith("_step") else axis, "train")


def tags_before_epochs(run: StoredRun) -> dict[str, str]:
    """The tags that keep the guesses about a run's steps right once it gets epochs too."""
    keys = sorted(run.data.metrics.keys() - tags.meanings_in(run.data.tags).keys())
    is_by_step = keys and run.data.tags.get(tags.AXIS) == "step"
    return {_BY_STEP: json.dumps(keys)[:MAX_TAG_LENGTH]} if is_by_step else {}


def position_in_store(run: StoredRun) -> Position:
    """Where a `fit` stopped. Stock leaves no position, and a killed process one that is behind."""
    last = "optimizer_name" in run.data.params and mlflow_store.last_steps(run)
    if not last:
        return Position()
    epochs, steps = last.get("step", -1) + 1, last.get("loss_step", -1) + 1
    return Position(trainings=int("step" in last), epochs=epochs, steps=steps)


def position_in_journal(journal: Journal) -> Position:
    last = journal.last_mentioning("loss_step")
    return Position(steps=last.step + 1) if isinstance(last, Points) else Position()
