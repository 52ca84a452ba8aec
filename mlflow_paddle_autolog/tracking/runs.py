"""Chooses the run that a training goes to, and remembers how far that run has come."""

import json
import os
import random
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import mlflow

from .. import FLAVOR_NAME
from ..delivery import stamps, targets, waiting
from ..delivery.journal import Journal
from ..delivery.records import Header, now
from ..internals import experiment_names, mlflow_fluent, mlflow_store
from . import values
from .keys import Keys
from .tags import AXIS, BY_STEP, POSITION, keys_by_step


@dataclass
class RunState:
    header: Header  # of the run's next journal
    tracking_uri: str
    registry_uri: str | None
    trainings: int = 0
    epochs: int = 0
    steps: int = 0
    evaluations: int = 0  # `evaluate` calls after training
    axis: str | None = None  # "epoch" once any training in the run has had epochs
    step_keys: set[str] = field(default_factory=set)  # plain keys that count steps
    best_scores: dict[str, float] = field(default_factory=dict)  # of the checkpoint, by monitor
    metric_keys: Keys = field(default_factory=Keys)
    param_keys: Keys = field(default_factory=Keys)
    left_behind: list[Journal] = field(default_factory=list)  # by processes that have ended
    is_backed_up: bool = False  # an earlier journal of the run is still waiting
    stamp: int = 0  # of the newest position; it rises even if this node's clock is behind
    # Threads that begin together must agree on one journal, and on which of them came first.
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def mixes_axes(self) -> bool:
        return self.axis == "epoch" and bool(self.step_keys)

    def position_tags(self) -> dict[str, str]:
        """Stamped together, so that the newest set is whole."""
        self.stamp = max(self.stamp + 1, now())
        counters = {name: getattr(self, name) for name in _COUNTERS}
        found = {
            stamps.WRITTEN: str(self.stamp),
            POSITION: json.dumps({**counters, "best_scores": self.best_scores}),
        }
        if self.mixes_axes:
            found[BY_STEP] = json.dumps(sorted(self.step_keys))[: values.MAX_TAG_LENGTH]
        return found

    def _advance_to(self, tags: Mapping[str, str]) -> None:
        self.stamp = max(self.stamp, stamps.read(tags))
        with suppress(KeyError, ValueError, TypeError):
            saved = json.loads(tags[POSITION])
            for name in _COUNTERS:
                setattr(self, name, max(getattr(self, name), saved[name]))
            self.best_scores = saved["best_scores"] | self.best_scores

    def adopt_journals_of(self, run_id: str) -> None:
        """What a crashed process left comes first, or it would later overwrite what is newer."""
        with suppress(OSError):
            self.left_behind = [
                journal
                for journal in waiting.journals_of(run_id)
                if journal.header.tracking_uri == self.header.tracking_uri
                and not journal.is_being_written()
            ]
            for journal in reversed(self.left_behind):
                if record := journal.last_mentioning(POSITION):
                    self._advance_to(record.get("values", {}))
                if record := journal.last_mentioning("loss_step"):
                    self.steps = max(self.steps, record.get("step", -1) + 1)
                self.header.after = self.header.after or journal.name

    def catch_up_with(self, run: Any) -> None:
        """Take in what other processes logged to the run."""
        self.header.run_id = run.info.run_id
        _by_run_id[run.info.run_id] = self
        self._advance_to(run.data.tags)
        if self.axis is None and (axis := run.data.tags.get(AXIS)):
            self.axis = axis
            self.step_keys = (
                set(run.data.metrics) if axis == "step" else keys_by_step(run.data.tags)
            )
        # Stock leaves no tag, and a killed process leaves one that is behind its points.
        if "optimizer_name" in run.data.params:
            last = {point.key: point.step for point in mlflow_store.latest_points(run)}
            self.epochs = max(self.epochs, last.get("step", -1) + 1)
            self.steps = max(self.steps, last.get("loss_step", -1) + 1)
            self.trainings = max(self.trainings, int("step" in last))


_COUNTERS = ("trainings", "epochs", "steps", "evaluations")
_by_run_id: dict[str, RunState] = {}


def _renew_locks() -> None:
    for state in _by_run_id.values():
        state.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def text_tags(tags: Mapping[str, Any]) -> dict[str, str]:
    keyed = Keys().applied_to(tags)
    return {key: values.to_text(value, values.MAX_TAG_LENGTH) for key, value in keyed.items()}


def autologging_tags(extra_tags: Mapping[str, Any] | None) -> dict[str, Any]:
    return {**(extra_tags or {}), "mlflow.autologging": FLAVOR_NAME}


def _state(**header: Any) -> RunState:
    registry_uri = mlflow.get_registry_uri()
    tracking_uri = mlflow.get_tracking_uri()
    if registry_uri == tracking_uri:
        registry_uri = None
    return RunState(
        Header(
            tracking_uri=targets.storable(tracking_uri),
            registry_uri=registry_uri and targets.storable(registry_uri),
            workspace=mlflow_store.current_workspace(),
            **header,
        ),
        tracking_uri,
        registry_uri,
    )


def users_run(run: Any) -> RunState:
    """`run` is MLflow's active run, whose data is at hand: the store need not answer."""
    info = run.info
    state = _by_run_id.get(info.run_id) or _state(
        run_key=info.run_id,
        run_name=info.run_name or info.run_id,
        start_time=info.start_time,
        tags=dict(run.data.tags),
        experiment_id=info.experiment_id,
        experiment_name=experiment_names.recall(info.experiment_id),
    )
    if info.run_id not in _by_run_id:
        state.adopt_journals_of(info.run_id)
    state = _by_run_id.setdefault(info.run_id, state)  # another thread may have come first
    state.catch_up_with(run)
    return state


def new_run(
    extra_tags: Mapping[str, Any] | None, name: str | None, start_time: int | None
) -> RunState:
    experiment_id = mlflow_fluent.chosen_experiment_id()
    experiment_name = experiment_names.recall(experiment_id)
    if experiment_id is None:
        experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or None
        experiment_id = None if experiment_name else os.environ.get("MLFLOW_EXPERIMENT_ID") or None
    tags = text_tags(
        values.without_secrets(mlflow_fluent.context_tags()) | autologging_tags(extra_tags)
    )
    state = _state(
        run_key=uuid.uuid4().hex,
        run_name=name
        or tags.get("mlflow.runName")
        or mlflow_fluent.random_run_name(random.Random()),
        start_time=start_time or now(),
        # `mlflow run` makes the run and names it here; like `start_run`, we take it once.
        run_id=os.environ.pop("MLFLOW_RUN_ID", None) or None,
        tags=tags,
        experiment_id=experiment_id,
        experiment_name=experiment_name,
    )
    if state.header.run_id:
        state.adopt_journals_of(state.header.run_id)
    return state
