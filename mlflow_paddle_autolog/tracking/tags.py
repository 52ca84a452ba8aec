"""The tags by which a run tells later trainings and the views how to read it."""

import json
from collections.abc import Mapping

AXIS = "mlflow.paddle.axis"  # what the steps of plain metrics count: "epoch" or "step"
BY_STEP = "mlflow.paddle.by_step"  # on an epoch axis, the keys that count steps, as JSON
BEST = "mlflow.paddle.best"  # where on that axis the checkpoint monitor was best
POSITION = "mlflow.paddle.position"  # where the axes stand, as JSON
FRONT_END = "paddle.front_end"


def keys_by_step(run_tags: Mapping[str, str]) -> set[str]:
    try:
        return set(json.loads(run_tags.get(BY_STEP, "[]")))
    except (ValueError, TypeError):  # a tag is cut where it is too long
        return set()
