"""MLflow's per-process state: the active run and experiment, and autologging sessions."""

import re
import sys
import threading
from typing import Any

from mlflow.environment_variables import MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING
from mlflow.ml_package_versions import FLAVOR_TO_MODULE_NAME
from mlflow.tracking import fluent
from mlflow.tracking.context import registry
from mlflow.utils.autologging_utils.safety import _AutologgingSessionManager
from mlflow.utils.databricks_utils import is_in_databricks_runtime

_ASKS_IPYTHON = re.compile(
    r"mlflow\.tracking\.context\.(jupyter_notebook|databricks_(notebook|job|command|repo))_context"
)


def context_tags() -> dict[str, str]:
    """The tags of a new run. In a plain script, without importing IPython to find no notebook."""
    if "IPython" in sys.modules or is_in_databricks_runtime():
        return registry.resolve_tags()
    kinds = map(type, registry._run_context_provider_registry)
    return registry.resolve_tags(ignore=[k for k in kinds if _ASKS_IPYTHON.fullmatch(k.__module__)])


def chosen_experiment_id() -> str | None:
    """What `mlflow.set_experiment` chose, without asking the store."""
    return fluent._active_experiment_id


def push_active_run(run: Any) -> None:
    """Make a run active as `mlflow.start_run` does, without its calls to the store."""
    fluent._active_run_stack.get().append(fluent.ActiveRun(run))
    if MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING.get():
        from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

        monitor = SystemMetricsMonitor(run.info.run_id)
        fluent.run_id_to_system_metrics_monitor[run.info.run_id] = monitor
        monitor.start()


def active_run_stack() -> list[Any]:
    return fluent._active_run_stack.get()


def pop_active_run(stack: list[Any], run_id: str) -> None:
    stack[:] = [run for run in stack if run.info.run_id != run_id]
    if monitor := fluent.run_id_to_system_metrics_monitor.pop(run_id, None):
        # It waits for its own thread, which may be in MLflow's minutes of retries.
        stopping = threading.Thread(target=monitor.finish, daemon=True)
        stopping.start()
        stopping.join(2)


def last_run_id() -> str | None:
    return fluent._last_active_run_id.get()


def set_last_run_id(run_id: str | None) -> None:
    fluent._last_active_run_id.set(run_id)


def set_last_model_id(model_id: str | None) -> None:
    fluent._last_logged_model_id.set(model_id)


def drop_version_range(flavor: str) -> None:
    """MLflow would judge Paddle by the versions that stock supports, and import it to do so."""
    FLAVOR_TO_MODULE_NAME.pop(flavor, None)


def leave_autologging_session(flavor: str) -> None:
    """Stop sharing the session that `safe_patch` just opened for us.

    MLflow keeps one session for the process. Shared, one thread's failed `fit` would switch
    logging off for the others, and `exclusive` would be ignored while any of them trains.
    """
    session = _AutologgingSessionManager.active_session()
    if session is not None and session.integration == flavor:
        _AutologgingSessionManager._end_session()


def random_run_name(generator: Any) -> str:
    """A name in MLflow's style. Left to name the run, a local store draws from `random`."""
    from mlflow.utils import name_utils

    adjective = generator.choice(name_utils._GENERATOR_PREDICATES)
    noun = generator.choice(name_utils._GENERATOR_NOUNS)
    return f"{adjective}-{noun}-{generator.randrange(1000)}".lower()
