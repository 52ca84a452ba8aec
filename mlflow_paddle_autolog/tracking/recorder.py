"""The recorder: what every front end calls. No call but opening and finishing ever waits."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any

import mlflow

from .. import __version__
from ..delivery.client import QueueingClient
from ..delivery.records import now
from ..faults import Reporter
from ..flavor import pauses
from ..internals import mlflow_fluent
from ..options import Options
from . import endings, runs, tags, values
from .activation import Activation
from .deferred import Deferred
from .runs import RunState

_latest: RunState | None = None


def current() -> "Recorder | None":
    """The innermost recording that this thread has open."""
    mine = [r for r in endings.open_recordings() if r.thread is threading.current_thread()]
    return next((recorder for recorder in reversed(mine) if not recorder.is_finished), None)


def default_run() -> str | None:
    """The id, or else the key, of the run in progress or the last one."""
    if active := mlflow.active_run():
        return active.info.run_id
    recorder = current()
    state = recorder.state if recorder else None if mlflow_fluent.last_run_id() else _latest
    return (state.header.run_id or state.header.run_key) if state else mlflow_fluent.last_run_id()


class Recorder:
    """Records one training. As a context manager it ends with the status of the block.

    `axis` is what the steps of plain metrics count, "epoch" or "step". `state` names a run to add
    to without ending it; otherwise the active run is joined, or else the run that it `resumes` is
    opened again, or a new one is made. A recording that `stands_by` was started by no training:
    its run is not made active, and the next training ends it or, if it has no metrics yet, takes
    its run over. Recordings of one run that are open together write one journal.
    """

    state: RunState

    def __init__(
        self,
        front_end: str,
        options: Options,
        *,
        axis: str | None = None,
        state: RunState | None = None,
        is_training: bool = True,
        stands_by: bool = False,
        resumes: RunState | None = None,
        run_name: str | None = None,
        start_time: int | None = None,
    ) -> None:
        global _latest
        self.front_end = front_end
        self.options = options
        self.reporter = Reporter(options.silent)
        self.guard = self.reporter.guard
        self.thread = threading.current_thread()
        self.is_finished = False
        self.model_key: str | None = None  # of the model to which metrics are linked
        self.logged_keys: set[str] = set()
        self.progress: tuple[float, float | None] = (0, None)  # steps done, and planned
        self.deferred = Deferred(lambda: self.client.journal.points_together())
        self.on_evaluation: list[Callable[[], None]] = []
        self.on_finish: list[Callable[[str], None]] = []

        self._pid = os.getpid()
        self._is_sequel = state is not None
        self._is_training = is_training
        self._stands_by = stands_by
        self._counts_steps = axis == "step"
        active, outer = mlflow.active_run(), current()
        inherited = resumes
        if state is None and outer and outer._stands_by:
            inherited, outer = outer._step_aside(can_hand_over=active is None), None
        if state is None and outer and (not active or active.info.run_id == outer.run_id):
            state, self._is_sequel = outer.state, True
        self.owns_run = state is None and active is None
        if state is None and active:
            state = runs.users_run(active)
        state = state or inherited or runs.new_run(options.extra_tags, run_name, start_time)
        self.state = _latest = state
        self._activation: Activation | None = None
        if self.owns_run and not stands_by:
            self._activation = Activation(state, self.reporter)
        elif outer and outer.state is state:
            self._activation = outer._activation
        self._models_made: list[str] = []
        self._last_model_key: str | None = None
        self._open(axis)
        if inherited and run_name:
            self.set_tags({"mlflow.runName": run_name})

    def _step_aside(self, can_hand_over: bool) -> RunState | None:
        hands_over = can_hand_over and self.owns_run and not self.logged_keys
        self._is_sequel |= hands_over
        self.finish("FINISHED", patience=0 if self.client.run is None else None)
        return self.state if hands_over else None

    def _join_journal(self) -> QueueingClient | None:
        """Two journals would race to the store, where the last tag and the first param stand."""
        for other in () if self.owns_run else endings.open_recordings():
            if other.state is self.state and other.client.join(self.reporter):
                self._is_sequel = True
                return other.client
        return None

    def _start_journal(self) -> QueueingClient:
        state = self.state
        header = replace(state.header, ends_run=self.owns_run)
        left_behind, state.left_behind = state.left_behind, []
        client = QueueingClient(
            header, state.tracking_uri, state.registry_uri, self.reporter, left_behind
        )
        state.header.after = client.journal.name
        return client

    def _open(self, axis: str | None) -> None:
        state = self.state
        with state.lock:
            self.client = self._join_journal() or self._start_journal()
            endings.watch(self)
        try:
            with self.guard("the run"):
                if self.owns_run:
                    if state.header.run_id:
                        self.client.set_status("RUNNING")
                        self.set_tags(runs.autologging_tags(self.options.extra_tags))
                    self.client.wait_for_run()
                    self.activate_run()
                if axis:
                    state.axis = "epoch" if state.axis == "epoch" else axis
                    self.set_tags(self._environment_tags())
                    # Epochs outrank steps, whichever process's word reaches the store first.
                    self.client.set_tags({tags.AXIS: state.axis}, if_absent=state.axis == "step")
                    self._tag_step_keys()
        except BaseException as error:
            self.finish(endings.status_after(error), patience=0)
            raise
        with state.lock:
            state.trainings += self._is_training
            self._training = state.trainings if self._is_training else 1

    def _tag_step_keys(self) -> None:
        if self.state.mixes_axes:
            self.client.set_tags(self.state.position_tags())

    def _environment_tags(self) -> dict[str, str]:
        found = {tags.FRONT_END: self.front_end, "paddle.autolog_version": __version__}
        if paddle := sys.modules.get("paddle"):
            found |= {"paddle.version": paddle.__version__, "paddle.device": paddle.get_device()}
        return found

    @property
    def run_id(self) -> str | None:
        """None until the store has made the run."""
        return self.client.run.info.run_id if self.client.run else self.state.header.run_id

    def activate_run(self) -> None:
        """Make our run MLflow's active run, as soon as the store has made it."""
        if self._activation:
            self._activation.offer(self.client.run)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.finish(endings.status_after(error))

    def log_metrics(
        self,
        metrics: Mapping[Any, Any],
        step: int,
        *,
        time: int | None = None,
        of_model: bool = True,
        by_step: bool = False,
    ) -> None:
        """With `of_model`, they are the logged model's metrics too, which is slower to store.

        `by_step` is for plain keys that count steps in a training that has epochs.
        """
        self.activate_run()
        points = {}
        for key, value in self.state.metric_keys.applied_to(metrics).items():
            if (number := values.to_number(value)) is not None:
                points[key] = number
            else:
                shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
                message = f"Metric {key!r} is not a scalar (a {type(value).__name__}{shape})"
                self.reporter.warn(f"{message}, so it is not logged.", topic=f"scalar {key}")
        if points:
            self.logged_keys.update(points)
            if (by_step or self._counts_steps) and not self.state.step_keys.issuperset(points):
                self.state.step_keys.update(points)
                self._tag_step_keys()
            model = self.model_key if of_model else None
            self.client.log_points(points, int(step), time or now(), model)

    def evaluated(self) -> None:
        for listener in self.on_evaluation:
            listener()

    def log_params(self, params: Any, *, apart: bool = False) -> None:
        """In a later training, those that conflict get a prefix; with `apart`, new ones too."""
        texts: dict[str, str] = {}
        for name, value in values.flatten(params):
            while name in texts:
                name += "_2"
            texts[name] = values.to_text(value)
        if texts:
            with self.state.lock:
                overtaken = self._is_training and self.state.trainings > self._training
                keyed = self.state.param_keys.applied_to(texts)
                self.client.log_params(keyed, self._training, apart, overtaken)

    def set_tags(self, given: Mapping[str, Any]) -> None:
        self.client.set_tags(runs.text_tags(given))

    def save_position(self) -> None:
        """Note where the axes stand, for whoever logs to this run next."""
        self.deferred.flush()
        self.client.set_tags(self.state.position_tags())

    def log_text(self, path: str, text: str) -> None:
        self.client.log_text(path, text)

    def log_files(self, path: str, write: Callable[[Path], Any]) -> None:
        self.client.log_files(path, write)

    def expect_model(self) -> None:
        """Make the logged model now, after the params, so that metrics can be linked to it."""
        if self.options.log_models:
            self.model_key = self._create_model("model")

    def _create_model(self, name: str) -> str:
        key = self.client.create_model(name, self._training)
        self._models_made.append(key)
        return key

    def log_model(
        self,
        write: Callable[[Path], Any],
        step: int,
        *,
        name: str = "model",
        registered_name: str | None = None,
    ) -> None:
        key = self._last_model_key = self.model_key or self._create_model(name)
        self.client.log_model_files(key, write, max(step, 0))
        if registered_name := registered_name or self.options.registered_model_name:
            self.client.register_model(key, registered_name)

    def announce(self, status: str, seconds: float) -> None:
        """Tell the store of a status that may yet change."""
        self.deferred.flush()
        if not self.is_finished and not self._is_sequel:
            self.client.set_status(status)
        self.client.flush(seconds, limit=seconds)

    def finish(
        self, status: str, patience: float | None = None, end_time: int | None = None
    ) -> None:
        if os.getpid() != self._pid or self not in endings.open_recordings():
            return
        pauses.leave()
        timeout = self.options.flush_timeout
        # Were it to wait again, each `evaluate` in an outage would cost a whole timeout.
        if self._is_sequel and self.state.is_backed_up:
            timeout = min(timeout, 1)
        try:
            if not self.is_finished:
                self._write_ending(status, end_time)
        finally:
            self._leave(timeout if patience is None else min(timeout, patience))

    def _leave(self, timeout: float) -> None:
        try:
            with self.guard("the end of the run"):
                is_done = self.client.leave(self.reporter, timeout, self._models_made)
                self.state.is_backed_up = not is_done
        finally:
            endings.unwatch(self)
            with self.guard("the end of the run"):
                self._release_run()

    def _write_ending(self, status: str, end_time: int | None) -> None:
        listeners, self.on_finish = self.on_finish, []
        try:
            self.deferred.flush()
            for listener in listeners:
                with self.guard("the last points"):
                    listener(status)
        finally:
            self.is_finished = True
            with self.guard("the run's status"):
                self.save_position()
                if not self._is_sequel:
                    self.client.set_status(status, end_time)

    def _release_run(self) -> None:
        if self.owns_run:
            if self.client.run:
                self.state.catch_up_with(self.client.run)
            if self._activation:
                self._activation.end(self.client.run, self.options.flush_timeout)
            mlflow_fluent.set_last_run_id(self.run_id)
        if self._last_model_key:
            mlflow_fluent.set_last_model_id(self.client.model_id(self._last_model_key))
