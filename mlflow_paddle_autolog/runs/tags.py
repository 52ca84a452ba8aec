"""The tags by which a run tells later trainings and the views how to read it."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from .. import FLAVOR_NAME
from ..journal.operations import MAX_TAG_LENGTH
from ..offline.local.owners import OWN_MARK, TAG, MetricOwners, listed_keys, listing_tags
from .keys import Keys
from .params import to_text

AXIS = "mlflow.paddle.axis"  # "epoch" if any training of the run had epochs, else "step"
POSITION = "mlflow.paddle.position"  # where the axes stand, as JSON
FOLDER = "mlflow.paddle.folder"  # the digest of the output folder that the run was made from
EXPORT = "mlflow.paddle.export"  # the digest of the export that became its model
SOURCE = "paddle.source_model"  # the URIs of the models whose weights the training began with
MODEL = "paddle.model"  # the URI of the model that `evaluate` or `quantize` was given
FRONT_END = "paddle.front_end"
BEST_BY = "paddle.best_by"  # the key and the mode that chose the metrics under `best/`
DIVERGED_AT, DIVERGED_LAYER = "paddle.diverged_at_step", "paddle.diverged_layer"
ERROR = "paddle.error"
Axis = Literal["step", "epoch"]
Role = Literal["train", "eval", "summary"]

_EVAL_PREFIX = re.compile(
    r"(eval|val|validation)_|(eval|evaluate|val|valid|validation|dev|test)/", re.IGNORECASE
)


def as_text(tags: Mapping[str, object]) -> dict[str, str]:
    return {key: to_text(value, MAX_TAG_LENGTH) for key, value in Keys().applied_to(tags).items()}


def of_autologging(extra_tags: Mapping[str, object] | None) -> dict[str, object]:
    return {**(extra_tags or {}), "mlflow.autologging": FLAVOR_NAME}


class Meaning(NamedTuple):
    axis: Axis | Literal["none"]  # what the metric's steps count
    role: Role


SUMMARY = Meaning("none", "summary")
# Where two trainings of a run gave one key different meanings, the later in this list stands.
_BY_RANK = (
    SUMMARY,
    *(Meaning("epoch", "eval"), Meaning("epoch", "train")),
    *(Meaning("step", "eval"), Meaning("step", "train")),
)


def eval_name(key: str) -> str | None:
    """The key without its prefix, if that is one by which users mark an evaluation."""
    match = _EVAL_PREFIX.match(key)
    return key[match.end() :] if match else None


def _meanings_tag(meaning: Meaning) -> str:
    return f"{TAG}.{meaning.axis}.{meaning.role}"


def of_meaning(meaning: Meaning, keys: Collection[str], owners: MetricOwners) -> dict[str, str]:
    """The tags that list these metrics under what they mean."""
    own = set(filter(owners.is_autologs, keys))
    found = listing_tags(_meanings_tag(meaning) + OWN_MARK, own)
    return found | listing_tags(_meanings_tag(meaning), set(keys) - own)


def meanings_in(tags: Mapping[str, str]) -> dict[str, Meaning]:
    return {
        key: meaning for meaning in _BY_RANK for key in listed_keys(_meanings_tag(meaning), tags)
    }
