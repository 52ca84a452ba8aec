"""Names of the experiments that `mlflow.set_experiment` returned.

MLflow keeps only the id, which means nothing to the other store that a spool may be sent to.
"""

from typing import Any

_names: dict[str, str] = {}


def remember(experiment: Any) -> None:
    if experiment is not None and experiment.name:
        _names[experiment.experiment_id] = experiment.name


def recall(experiment_id: str | None) -> str | None:
    return _names.get(experiment_id or "")
