"""The tags by which a run tells later trainings and the views how to read it."""

from collections.abc import Mapping

from .. import FLAVOR_NAME
from ..journal.operations import MAX_TAG_LENGTH
from .keys import Keys
from .params import to_text

AXIS = "mlflow.paddle.axis"  # "epoch" if any training of the run had epochs, else "step"
POSITION = "mlflow.paddle.position"  # where the axes stand, as JSON
FOLDER = "mlflow.paddle.folder"  # the digest of the output folder that the run was made from
SOURCE = "paddle.source_model"  # the URIs of the models whose weights the training began with
FRONT_END = "paddle.front_end"
BEST_BY = "paddle.best_by"  # the key and the mode that chose the metrics under `best/`
DIVERGED_AT, DIVERGED_LAYER = "paddle.diverged_at_step", "paddle.diverged_layer"
ERROR = "paddle.error"


def as_text(tags: Mapping[str, object]) -> dict[str, str]:
    return {key: to_text(value, MAX_TAG_LENGTH) for key, value in Keys().applied_to(tags).items()}


def of_autologging(extra_tags: Mapping[str, object] | None) -> dict[str, object]:
    return {**(extra_tags or {}), "mlflow.autologging": FLAVOR_NAME}
