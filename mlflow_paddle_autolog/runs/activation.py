"""Makes a run of ours MLflow's active run, so that the user's own calls land in it."""

import threading

from mlflow.entities import Run as StoredRun

from ..internals import mlflow_fluent


class Activation:
    """The store may make the run long after training has begun, or never."""

    def __init__(self) -> None:
        # MLflow has a stack of active runs for each thread.
        self._thread = threading.current_thread()
        self._stack = mlflow_fluent.active_run_stack()
        self._was_active = False

    def offer(self, run: StoredRun) -> bool:
        """Returns False on any thread but its own, where nothing can be done."""
        if threading.current_thread() is not self._thread:
            return False
        if not self._stack:
            mlflow_fluent.push_active_run(self._stack, run)
            self._was_active = True
        return True

    def end(self, run_id: str | None) -> StoredRun | None:
        """Returns the run that the user's calls started while ours could not be active, if any.

        That one is made inactive too, or it would swallow every later training.
        """
        if run_id:
            mlflow_fluent.pop_active_run(self._stack, run_id)
        if self._was_active or not self._stack:
            return None
        stray = self._stack[-1]
        mlflow_fluent.pop_active_run(self._stack, stray.info.run_id)
        return stray
