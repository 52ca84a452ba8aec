"""Makes a run of ours MLflow's active run, so that the user's own calls land in it."""

import threading

from mlflow.entities import Run as StoredRun

from ..internals import mlflow_fluent


class Activation:
    """The store may make the run long after training has begun. Until then, a copy stands in."""

    def __init__(self, run: StoredRun, *, is_resumed: bool) -> None:
        # MLflow has a stack of active runs for each thread.
        self._thread = threading.current_thread()
        self._stack = mlflow_fluent.active_run_stack()
        self._ids = [run.info.run_id]
        if not self._stack:
            mlflow_fluent.push_active_run(self._stack, run, is_resumed=is_resumed)

    def replace_with(self, run: StoredRun) -> bool:
        """Returns False on any thread but its own, where nothing can be done."""
        if threading.current_thread() is not self._thread:
            return False
        mlflow_fluent.replace_active_run(self._stack, self._ids[0], run)
        self._ids.append(run.info.run_id)
        return True

    def end(self) -> None:
        for run_id in self._ids:
            mlflow_fluent.pop_active_run(self._stack, run_id)
