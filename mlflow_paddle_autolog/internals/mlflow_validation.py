"""The checks that MLflow's stores make, for writes that no store sees until later."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from .private_names import MissingName, find

Batch = tuple[list[Metric], list[Param], list[RunTag]]

_NAME_CHECKS = {
    "experiment": "_validate_experiment_name",
    "model": "_validate_logged_model_name",
    **dict.fromkeys(("registered model", "version"), "_validate_model_name"),
}


def checked_batch(metrics: list[Metric], params: list[Param], tags: list[RunTag]) -> Batch:
    """Raises as a store would, and cuts long values as it would."""
    with suppress(MissingName):  # then `sync` names what the store refuses
        find("mlflow.utils.validation._validate_param_keys_unique")(params)
        return find("mlflow.utils.validation._validate_batch_log_data")(metrics, params, tags)
    return metrics, params, tags


def check_call(subject: str, action: str, given: Mapping[str, Any]) -> None:
    """`subject` and `action` are those of the store's method."""
    with suppress(MissingName):
        if action == "create" and subject in _NAME_CHECKS:
            find(f"mlflow.utils.validation.{_NAME_CHECKS[subject]}")(given.get("name"))
        elif action == "set alias":
            find("mlflow.utils.validation._validate_model_alias_name")(given["alias"])
        for tag in [given["tag"]] if "tag" in given else given.get("tags") or ():
            find("mlflow.utils.validation._validate_tag")(tag.key, tag.value)
