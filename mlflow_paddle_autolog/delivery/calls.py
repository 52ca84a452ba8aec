"""Makes the calls that the script made while the store was away. Each is safe to repeat."""

from typing import Any

from mlflow.entities import LoggedModelStatus

from ..journal import methods, offline_ids
from ..journal.operations import Call
from ..journal.reader import JournalError
from ..upstream import mlflow_store
from . import failures, models, versions
from .destination import Destination


def send(to: Destination, call: Call) -> None:
    method, given = call.method, dict(call.arguments)
    key = offline_ids.model_key(str(given.pop("model_id", "")))
    if parts := offline_ids.version_parts(given.get("version")):
        given["version"] = versions.number_of(to.registry, to.ids, given["name"], *parts)
    if call.what.action == "add outputs":
        for output in given["models"]:
            models.add_output(to, offline_ids.model_key(output["model_id"]), output["step"])
        return
    try:
        arguments = methods.decode(to.ids.in_json(given))
    except (KeyError, TypeError, ValueError) as error:
        raise JournalError(f"the arguments of {method} cannot be read: {error!r}") from error
    if "run_id" in arguments:
        arguments["run_id"] = to.run_id  # in another store, the run has another id
    if call.what.kind == ("model", "create"):
        models.create_for_script(to, offline_ids.model_key(str(call.offline_id)), arguments)
    elif key:
        _send_for_model(to, key, call, arguments)
    else:
        _send(to, call, arguments)


def _send(to: Destination, call: Call, arguments: dict[str, Any]) -> None:
    target = to.target
    store = mlflow_store.open_registry(*target.uris) if call.what.is_registrys else to.store
    try:
        getattr(store, call.method)(**arguments)
    except Exception as error:
        if failures.already_exists(error) and call.what.action == "create":
            _add_tags(store, call, arguments)
        elif not _is_done_already(to, call, error):
            raise


def _add_tags(store: Any, call: Call, arguments: dict[str, Any]) -> None:
    """Offline, the script could not know that the experiment or the registered model exists."""
    name = arguments["name"]
    for tag in arguments.get("tags") or ():
        if call.what.subject == "experiment":
            store.set_experiment_tag(store.get_experiment_by_name(name).experiment_id, tag)
        else:
            store.set_registered_model_tag(name, tag)
    if description := arguments.get("description"):
        store.update_registered_model(name, description)


def _is_done_already(to: Destination, call: Call, error: Exception) -> bool:
    subject, action = call.what.kind
    if action == "add inputs":  # a server without logged models knows only data sets as inputs
        return failures.is_refusal(error) and "required parameter 'datasets'" in str(error)
    if subject == "run" and action in ("delete", "restore") and failures.is_refusal(error):
        return (to.fetch_run().info.lifecycle_stage == "deleted") == (action == "delete")
    return action.startswith("delete") and failures.is_missing(error)


def _send_for_model(to: Destination, key: str, call: Call, arguments: dict[str, Any]) -> None:
    with failures.unless(lambda error: _is_done_already(to, call, error)):
        if (model := models.fetch(to, key)) is None:
            return  # the server has no logged models
        if arguments.get("status") == LoggedModelStatus.READY and key in to.progress.unsent_models:
            raise JournalError(f"the files of the model {model.name!r} were not uploaded")
        if "params" in arguments:
            new = [p for p in arguments["params"] if model.params.get(p.key) != p.value]
            arguments["params"] = new
        getattr(to.store, call.method)(model.model_id, *arguments.values())
