"""The checks that MLflow's stores make, for writes that no store sees until later."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from .private_names import MissingName, find

Batch = tuple[list[Metric], list[Param], list[RunTag]]


def checked_batch(metrics: list[Metric], params: list[Param], tags: list[RunTag]) -> Batch:
    """Raises as a store would, and cuts long values as it would."""
    with suppress(MissingName):  # then `sync` names what the store refuses
        find("mlflow.utils.validation._validate_param_keys_unique")(params)
        return find("mlflow.utils.validation._validate_batch_log_data")(metrics, params, tags)
    return metrics, params, tags


def check_call(method: str, given: Mapping[str, Any]) -> None:
    with suppress(MissingName):
        if method == "create_experiment":
            find("mlflow.utils.validation._validate_experiment_name")(given["name"])
        elif method == "create_logged_model":
            find("mlflow.utils.validation._validate_logged_model_name")(given.get("name"))
        elif method in ("create_registered_model", "create_model_version"):
            find("mlflow.utils.validation._validate_model_name")(given["name"])
        elif method == "set_registered_model_alias":
            find("mlflow.utils.validation._validate_model_alias_name")(given["alias"])
        for tag in [given["tag"]] if "tag" in given else given.get("tags") or ():
            find("mlflow.utils.validation._validate_tag")(tag.key, tag.value)
