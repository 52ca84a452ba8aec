"""Switches on the recording of loops, or else the hint that there is such a thing."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import mlflow

from ...internals import paddle_steps, python_exit
from ...options import Options, options_in_force
from ...patching import Redirect
from ...signals.shutdown import ExitWatch
from ...training import shutdown
from ..front_end import FrontEnd
from .hint import Hint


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
