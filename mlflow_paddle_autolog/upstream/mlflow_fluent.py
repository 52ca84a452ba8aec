"""MLflow's per-process state: the active run and experiment, and autologging sessions."""

import inspect
import os
import random
import re
import sys
import threading
import uuid

from mlflow import ActiveRun, MlflowClient
from mlflow.entities import Run
from mlflow.environment_variables import MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING
from mlflow.tracking.context.registry import resolve_tags
from mlflow.utils.databricks_utils import is_in_databricks_runtime

from .private_names import attribute, find, if_missing

_ASKS_IPYTHON = re.compile(
    r"mlflow\.tracking\.context\.(jupyter_notebook|databricks_(notebook|job|command|repo))_context"
)
_NO_LAST_RUN = "mlflow.last_active_run() does not return the runs that autologging makes."


@if_missing("Starting a run takes longer.", resolve_tags)
def context_tags() -> dict[str, str]:
    """The tags of a new run. In a plain script, without importing IPython to find no notebook."""
    if "IPython" in sys.modules or is_in_databricks_runtime():
        return resolve_tags()
    kinds = map(type, find("mlflow.tracking.context.registry._run_context_provider_registry"))
    return resolve_tags(ignore=[k for k in kinds if _ASKS_IPYTHON.fullmatch(k.__module__)])


@if_missing("MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID chooses the experiment of new runs.")
def chosen_experiment_id() -> str | None:
    """What `mlflow.set_experiment` chose, without asking the store."""
    return find("mlflow.tracking.fluent._active_experiment_id")


@if_missing("The runs of `evaluate` and `quantize` go to the default experiment.", lambda: "0")
def experiment_id() -> str:
    """That of a run which `mlflow.start_run` would make now."""
    return find("mlflow.tracking.fluent._get_experiment_id")()


@if_missing("A run that was started in an outage may have to be resumed by its new id.")
def replace_experiment_id(old: str, new: str) -> None:
    """MLflow compares the id that `set_experiment` chose with those that the store gives."""
    if chosen_experiment_id() == old:
        vars(sys.modules["mlflow.tracking.fluent"])["_active_experiment_id"] = new
    if os.environ.get("MLFLOW_EXPERIMENT_ID") == old:
        os.environ["MLFLOW_EXPERIMENT_ID"] = new


@if_missing("A run that autologging makes is not the active run for your own calls.", list)
def active_run_stack() -> list[Run]:
    """This thread's active runs."""
    return find("mlflow.tracking.fluent._active_run_stack").get()


def push_active_run(stack: list[Run], run: Run, *, is_resumed: bool) -> None:
    """Make a run active as `mlflow.start_run` does, without its calls to the store."""
    stack.append(ActiveRun(run))
    if MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING.get():
        _start_system_metrics(run.info.run_id, is_resumed)


def replace_active_run(stack: list[Run], run_id: str, run: Run) -> None:
    stack[:] = [ActiveRun(run) if each.info.run_id == run_id else each for each in stack]


def pop_active_run(stack: list[Run], run_id: str) -> None:
    stack[:] = [run for run in stack if run.info.run_id != run_id]
    _stop_system_metrics(run_id)


@if_missing("The runs that autologging makes get no system metrics.")
def _start_system_metrics(run_id: str, is_resumed: bool) -> None:
    monitors = find("mlflow.tracking.fluent.run_id_to_system_metrics_monitor")
    monitor = find("mlflow.system_metrics.system_metrics_monitor.SystemMetricsMonitor")
    monitors[run_id] = monitor(run_id, resume_logging=is_resumed)
    monitors[run_id].start()


@if_missing("The runs that autologging makes get no system metrics.")
def _stop_system_metrics(run_id: str) -> None:
    if monitor := find("mlflow.tracking.fluent.run_id_to_system_metrics_monitor").pop(run_id, None):
        # It waits for its own thread, which may be in MLflow's minutes of retries.
        stopping = threading.Thread(target=monitor.finish, daemon=True)
        stopping.start()
        stopping.join(2)


@if_missing(_NO_LAST_RUN)
def last_run_id() -> str | None:
    return find("mlflow.tracking.fluent._last_active_run_id").get()


@if_missing(_NO_LAST_RUN)
def set_last_run_id(run_id: str | None) -> None:
    find("mlflow.tracking.fluent._last_active_run_id").set(run_id)


@if_missing("mlflow.last_logged_model() does not return autologged models.")
def set_last_model_id(model_id: str | None) -> None:
    find("mlflow.tracking.fluent._last_logged_model_id").set(model_id)


@if_missing("A training that fails may switch logging off for those in other threads.")
def leave_autologging_session(flavor: str) -> None:
    """Stop sharing the session that `safe_patch` just opened for us.

    MLflow keeps one session for the process. Shared, one thread's failed `fit` would switch
    logging off for the others, and `exclusive` would be ignored while any of them trains.
    """
    manager = find("mlflow.utils.autologging_utils.safety._AutologgingSessionManager")
    session = attribute(manager, "active_session")()
    if session is not None and session.integration == flavor:
        attribute(manager, "_end_session")()


@if_missing("New runs get plain names.", lambda: f"run-{uuid.uuid4().hex[:8]}")
def random_run_name() -> str:
    """A name in MLflow's style. Left to name the run, a local store draws from `random`."""
    generator = random.Random()
    adjective = generator.choice(find("mlflow.utils.name_utils._GENERATOR_PREDICATES"))
    noun = generator.choice(find("mlflow.utils.name_utils._GENERATOR_NOUNS"))
    return f"{adjective}-{noun}-{generator.randrange(1000)}".lower()


def image_separator() -> str:
    """Between the parts of the name of an image by step. Older UIs read only `%`."""
    constants = inspect.unwrap(MlflowClient.log_image).__code__.co_consts
    return "%" if "%step%" in constants else "+"
