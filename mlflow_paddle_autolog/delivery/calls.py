"""Makes the calls that the script made while the store was away. Each is safe to repeat."""

from typing import Any

from mlflow.entities import LoggedModelStatus

from ..internals import mlflow_store
from ..journal import calls, offline_ids
from ..journal.operations import Call
from ..journal.reader import JournalError
from . import failures, models, versions
from .destination import Destination


def send(to: Destination, call: Call) -> None:
    method, given = call.method, dict(call.arguments)
    key = offline_ids.model_key(str(given.pop("model_id", "")))
    if parts := offline_ids.version_parts(given.get("version")):
        given["version"] = versions.number_of(to.registry, to.ids, given["name"], *parts)
    if method == "log_outputs":
        for output in given["models"]:
            models.add_output(to, offline_ids.model_key(output["model_id"]), output["step"])
        return
    try:
        arguments = calls.decode(to.ids.in_json(given))
    except (KeyError, TypeError, ValueError) as error:
        raise JournalError(f"the arguments of {method} cannot be read: {error!r}") from error
    if "run_id" in arguments:
        arguments["run_id"] = to.run_id  # in another store, the run has another id
    if method == "create_logged_model":
        models.create_for_script(to, offline_ids.model_key(str(call.offline_id)), arguments)
    elif key:
        _send_for_model(to, key, method, arguments)
    else:
        _send(to, method, arguments)


def _send(to: Destination, method: str, arguments: dict[str, Any]) -> None:
    target = to.target
    is_for_registry = method in calls.TO_REGISTRY
    store = mlflow_store.open_registry(*target.uris) if is_for_registry else to.store
    try:
        getattr(store, method)(**arguments)
    except Exception as error:
        if failures.already_exists(error) and method.startswith("create_"):
            _add_tags(store, method, arguments)
        elif not _is_done_already(to, method, error):
            raise


def _add_tags(store: Any, method: str, arguments: dict[str, Any]) -> None:
    """Offline, the script could not know that the experiment or the registered model exists."""
    name = arguments["name"]
    for tag in arguments.get("tags") or ():
        if method == "create_experiment":
            store.set_experiment_tag(store.get_experiment_by_name(name).experiment_id, tag)
        else:
            store.set_registered_model_tag(name, tag)
    if description := arguments.get("description"):
        store.update_registered_model(name, description)


def _is_done_already(to: Destination, method: str, error: Exception) -> bool:
    if method == "log_inputs":  # a server without logged models knows only data sets as inputs
        return failures.is_refusal(error) and "required parameter 'datasets'" in str(error)
    if method in ("delete_run", "restore_run") and failures.is_refusal(error):
        return (to.fetch_run().info.lifecycle_stage == "deleted") == (method == "delete_run")
    return method.startswith("delete_") and failures.is_missing(error)


def _send_for_model(to: Destination, key: str, method: str, arguments: dict[str, Any]) -> None:
    with failures.unless(lambda error: _is_done_already(to, method, error)):
        if (model := models.fetch(to, key)) is None:
            return  # the server has no logged models
        if arguments.get("status") == LoggedModelStatus.READY and key in to.progress.unsent_models:
            raise JournalError(f"the files of the model {model.name!r} were not uploaded")
        if "params" in arguments:
            new = [p for p in arguments["params"] if model.params.get(p.key) != p.value]
            arguments["params"] = new
        getattr(to.store, method)(model.model_id, *arguments.values())
