"""What each metric means, as the run's tags record it.

A tag's name holds a meaning and a digest of its value, which lists keys. So no tag ever changes,
and processes that share a run can send theirs in any order.
"""

import re
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from ..local.owners import OWN_MARK, TAG, MetricOwners, listed_keys, listing_tags

Axis = Literal["step", "epoch"]

_EVAL_PREFIX = re.compile(
    r"(eval|val|validation)_|(eval|evaluate|val|valid|validation|dev|test)/", re.IGNORECASE
)


class Meaning(NamedTuple):
    axis: Axis | Literal["none"]  # what the metric's steps count
    role: Literal["train", "eval", "summary"]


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


def _tag_name(meaning: Meaning) -> str:
    return f"{TAG}.{meaning.axis}.{meaning.role}"


def as_tags(meaning: Meaning, keys: Collection[str], owners: MetricOwners) -> dict[str, str]:
    own = set(filter(owners.is_autologs, keys))
    found = listing_tags(_tag_name(meaning) + OWN_MARK, own)
    return found | listing_tags(_tag_name(meaning), set(keys) - own)


def read(tags: Mapping[str, str]) -> dict[str, Meaning]:
    return {key: meaning for meaning in _BY_RANK for key in listed_keys(_tag_name(meaning), tags)}
