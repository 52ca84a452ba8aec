"""Tells a script that stepped an optimizer, and logged nothing, how to have its loop recorded."""

import os
import sys
from collections.abc import Callable
from typing import Any

import mlflow

from ... import ranks
from ...faults import once_per_process
from ...internals import paddle_steps
from ...options import FLAGS_VARIABLE
from ...patching import Patch
from ...signals.shutdown import at_exit
from ...training import outcomes


class Hint:
    """It speaks at the end of the script or of a notebook's cell, since a `fit` may yet follow."""

    def __init__(self) -> None:
        self._patches = [paddle_steps.on_first_update(self._on_update)]
        self._pid, self._is_due = os.getpid(), False

    def _on_update(self) -> None:
        # `mlflow-paddle run` has last words of its own.
        if outcomes.has_trained() or FLAGS_VARIABLE in os.environ or not ranks.is_logging_rank():
            return
        self._is_due = True
        for name in ("log_metric", "log_batch"):
            self._patches.append(Patch(mlflow.MlflowClient, name, self._on_logging))
        at_exit(self._speak)
        if shell := (ipython := sys.modules.get("IPython")) and ipython.get_ipython():
            shell.events.register("post_run_cell", self._speak)

    def _on_logging(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("metrics", True):
            self.undo()
        return original(*args, **kwargs)

    def _speak(self, *_: object) -> None:
        if self._is_due and not outcomes.has_trained() and os.getpid() == self._pid:
            once_per_process.warn(
                "An optimizer made steps, but nothing was logged: autologging records a "
                "hand-written loop only with mlflow.paddle.autolog(log_loops=True). To choose what "
                "is logged, use mlflow.paddle.Tracker."
            )
        self._is_due = False

    def undo(self) -> None:
        self._is_due = False
        while self._patches:
            self._patches.pop().undo()
