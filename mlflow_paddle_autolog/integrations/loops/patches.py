"""Switches on the recording of loops, or else the hint that there is such a thing."""

import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import mlflow

from ... import ranks
from ...faults import once_per_process
from ...options import FLAGS_VARIABLE, Options, options_in_force
from ...patching import Patch, Redirect
from ...signals.shutdown import ExitWatch, at_exit
from ...training import outcomes, shutdown
from ...upstream import paddle_steps, python_exit
from ..front_end import FrontEnd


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


def _record(paddle: ModuleType, front_end: FrontEnd, options: Options) -> None:
    from .recorder import Recorder

    recorder = Recorder(options, front_end)

    def make_optimizer(original: Callable[..., Any], made: Any, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        recorder.on_optimizer(made)

    def start_run(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(inspect.signature(original).parameters, args, strict=False)) | kwargs
        recorder.end_before_run(bool(given.get("nested")))
        return original(*args, **kwargs)

    def end_run(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("self", "run_id", "status"), args, strict=False)) | kwargs
        recorder.end_with_run(given.get("run_id", ""), given.get("status") or "FINISHED")
        return original(*args, **kwargs)

    # AdamW does not call its base class's constructor.
    for kind in (paddle.optimizer.Optimizer, paddle.optimizer.AdamW):
        front_end.wrap(kind, "__init__", make_optimizer)
    front_end.wrap(front_end.keep(Redirect(inspect.unwrap(mlflow.start_run))), "call", start_run)
    front_end.wrap(mlflow.MlflowClient, "set_terminated", end_run)
    paddle_steps.listen(front_end.keep(recorder))
    front_end.keep(ExitWatch(shutdown))
    python_exit.before_threads_end(lambda: recorder.end_with_script(shutdown.uncaught_error()))


def install(module: ModuleType, front_end: FrontEnd) -> None:
    if (options := options_in_force()) and options.log_loops:
        _record(module, front_end, options)
    elif options and not options.silent:
        front_end.keep(Hint())
