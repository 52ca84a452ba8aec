"""The calls to a store that a journal may hold, and their arguments as JSON."""

import inspect
from collections.abc import Mapping
from typing import Any

from mlflow import entities
from mlflow.entities import model_registry

# By method: the names of its parameters, in order.
TO_TRACKING = {
    "create_experiment": "name artifact_location tags",
    "set_experiment_tag": "experiment_id tag",
    "delete_experiment_tag": "experiment_id key",
    "delete_tag": "run_id key",
    "delete_run": "run_id",
    "restore_run": "run_id",
    "log_inputs": "run_id datasets models",
    "log_outputs": "run_id models",
    "create_logged_model": "experiment_id name source_run_id tags params model_type",
    "log_logged_model_params": "model_id params",
    "set_logged_model_tags": "model_id tags",
    "delete_logged_model_tag": "model_id key",
    "finalize_logged_model": "model_id status",
    "delete_logged_model": "model_id",
}
TO_REGISTRY = {
    "create_registered_model": "name tags description",
    "update_registered_model": "name description",
    "set_registered_model_tag": "name tag",
    "delete_registered_model_tag": "name key",
    "set_registered_model_alias": "name alias version",
    "delete_registered_model_alias": "name alias",
    "update_model_version": "name version description",
    "set_model_version_tag": "name version tag",
    "delete_model_version_tag": "name version key",
    "transition_model_version_stage": "name version stage archive_existing_versions",
}
PARAMETERS = {method: names.split() for method, names in (TO_TRACKING | TO_REGISTRY).items()}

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
