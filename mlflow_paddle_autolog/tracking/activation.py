"""Makes a run of ours MLflow's active run, so that the user's own calls land in it."""

import threading
from typing import Any

from ..delivery.client import QueueingClient
from ..faults import Reporter
from ..internals import mlflow_fluent
from . import runs
from .runs import RunState


class Activation:
    """The store may make the run long after training has begun, or never."""

    def __init__(self, state: RunState, reporter: Reporter) -> None:
        self._state = state
        self._reporter = reporter
        # MLflow has a stack of active runs for each thread.
        self._thread = threading.current_thread()
        self._stack = mlflow_fluent.active_run_stack()
        self._is_due = True
        self._was_active = False

    def offer(self, run: Any) -> None:
        """`run` is None until the store has made it."""
        if self._is_due and run and threading.current_thread() is self._thread:
            self._is_due = False
            self._state.catch_up_with(run)
            if not self._stack:
                mlflow_fluent.push_active_run(run)
                self._was_active = True

    def end(self, run: Any, patience: float) -> None:
        self._is_due = False
        if run:
            mlflow_fluent.pop_active_run(self._stack, run.info.run_id)
        if self._stack and not self._was_active:
            self._end_stray_run(self._stack[-1], patience)

    def _end_stray_run(self, run: Any, patience: float) -> None:
        """Left active, it would swallow every later training."""
        self._reporter.warn(
            f"The store was away when training began, so what your own code logged went to a run "
            f"of its own, {run.info.run_id}."
        )
        mlflow_fluent.pop_active_run(self._stack, run.info.run_id)
        state = runs.users_run(run)
        client = QueueingClient(
            state.header, state.tracking_uri, state.registry_uri, self._reporter
        )
        client.set_status("FINISHED")
        client.leave(self._reporter, min(patience, 2))
