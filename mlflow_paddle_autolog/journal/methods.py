"""The methods of a store and of a registry that the plugin knows, and their arguments as JSON.

Nothing else knows them by name: code that handles one goes by its subject and its action.
"""

import inspect
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from mlflow import entities
from mlflow.entities import model_registry

Subject = Literal["experiment", "run", "model", "registered model", "version"]


class Method(NamedTuple):
    subject: Subject
    action: str
    # In their order, if a journal holds it as a `Call`. The other writes have operations.
    parameters: str = ""

    @property
    def kind(self) -> tuple[str, str]:
        return self.subject, self.action

    @property
    def is_read(self) -> bool:
        return self.action in ("get", "find", "search", "history", "locate", "list latest")

    @property
    def is_registrys(self) -> bool:
        return self.subject in ("registered model", "version")

    @property
    def is_repeatable(self) -> bool:
        """Whether it does no harm a second time, after the answer was lost."""
        undoes = self.action.startswith(("delete", "restore"))
        return not (undoes or self.action in ("create", "add outputs", "add params"))


METHODS = {
    "create_experiment": Method("experiment", "create", "name artifact_location tags"),
    "set_experiment_tag": Method("experiment", "set tags", "experiment_id tag"),
    "delete_experiment_tag": Method("experiment", "delete tag", "experiment_id key"),
    "get_experiment": Method("experiment", "get"),
    "get_experiment_by_name": Method("experiment", "find"),
    "search_experiments": Method("experiment", "search"),
    "create_run": Method("run", "create"),
    "update_run_info": Method("run", "update"),
    **dict.fromkeys(("log_batch", "log_metric", "log_param", "set_tag"), Method("run", "log")),
    "log_inputs": Method("run", "add inputs", "run_id datasets models"),
    "log_outputs": Method("run", "add outputs", "run_id models"),
    "delete_tag": Method("run", "delete tag", "run_id key"),
    "delete_run": Method("run", "delete", "run_id"),
    "restore_run": Method("run", "restore", "run_id"),
    "get_run": Method("run", "get"),
    "get_metric_history": Method("run", "history"),
    "search_runs": Method("run", "search"),
    "create_logged_model": Method(
        "model", "create", "experiment_id name source_run_id tags params model_type"
    ),
    "log_logged_model_params": Method("model", "add params", "model_id params"),
    "set_logged_model_tags": Method("model", "set tags", "model_id tags"),
    "delete_logged_model_tag": Method("model", "delete tag", "model_id key"),
    "finalize_logged_model": Method("model", "update", "model_id status"),
    "delete_logged_model": Method("model", "delete", "model_id"),
    "get_logged_model": Method("model", "get"),
    "search_logged_models": Method("model", "search"),
    "create_registered_model": Method("registered model", "create", "name tags description"),
    "update_registered_model": Method("registered model", "update", "name description"),
    "set_registered_model_tag": Method("registered model", "set tags", "name tag"),
    "delete_registered_model_tag": Method("registered model", "delete tag", "name key"),
    "set_registered_model_alias": Method("registered model", "set alias", "name alias version"),
    "delete_registered_model_alias": Method("registered model", "delete alias", "name alias"),
    "get_registered_model": Method("registered model", "get"),
    "search_registered_models": Method("registered model", "search"),
    "create_model_version": Method("version", "create"),
    "update_model_version": Method("version", "update", "name version description"),
    "transition_model_version_stage": Method(
        "version", "update", "name version stage archive_existing_versions"
    ),
    "set_model_version_tag": Method("version", "set tags", "name version tag"),
    "delete_model_version_tag": Method("version", "delete tag", "name version key"),
    **dict.fromkeys(("get_model_version", "get_model_version_by_alias"), Method("version", "get")),
    "get_model_version_download_uri": Method("version", "locate"),
    "get_latest_versions": Method("version", "list latest"),
    "search_model_versions": Method("version", "search"),
}
UNKNOWN = Method("run", "unknown")


def name_of(subject: Subject, action: str) -> str:
    return next(name for name, method in METHODS.items() if method.kind == (subject, action))


_ENTITIES = {
    kind.__name__: kind
    for kind in (
        *(entities.Dataset, entities.DatasetInput, entities.InputTag, entities.ExperimentTag),
        *(entities.LoggedModelInput, entities.LoggedModelOutput),
        *(entities.LoggedModelTag, entities.LoggedModelParameter),
        *(model_registry.ModelVersionTag, model_registry.RegisteredModelTag),
    )
}


def encode(value: Any) -> Any:
    """Return an argument as JSON. An entity becomes its class's name and its fields."""
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if (name := type(value).__name__) in _ENTITIES:
        fields = {key: getattr(value, key) for key in inspect.signature(type(value)).parameters}
        return {"entity": name, **{k: encode(v) for k, v in fields.items() if v is not None}}
    if hasattr(value, "item"):  # a NumPy number
        return value.item()
    return value if value is None or type(value) in (str, int, float, bool) else str(value)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if isinstance(value, dict):
        fields = {key: _decode(field) for key, field in value.items() if key != "entity"}
        return _ENTITIES[value["entity"]](**fields)
    return value


def decode(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: entities.LoggedModelStatus(value) if name == "status" else _decode(value)
        for name, value in arguments.items()
    }
