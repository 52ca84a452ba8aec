"""What each metric means, as the run's tags record it.

A tag's name holds a meaning and a digest of its value, which lists keys. So no tag ever changes,
and processes that share a run can send theirs in any order.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from .params import MAX_TAG_LENGTH

Axis = Literal["step", "epoch"]

_PREFIX = "mlflow.paddle.metrics"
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


def as_tags(meaning: Meaning, keys: Iterable[str]) -> dict[str, str]:
    pages: list[list[str]] = []
    room = 0
    for key in sorted(keys):
        if (size := len(json.dumps(key)) + 2) > room:
            pages.append([])
            room = MAX_TAG_LENGTH
        pages[-1].append(key)
        room -= size
    name = f"{_PREFIX}.{meaning.axis}.{meaning.role}"
    texts = map(json.dumps, pages)
    return {f"{name}.{hashlib.sha256(text.encode()).hexdigest()[:12]}": text for text in texts}


def read(tags: Mapping[str, str]) -> dict[str, Meaning]:
    found: dict[str, Meaning] = {}
    for meaning in _BY_RANK:
        prefix = f"{_PREFIX}.{meaning.axis}.{meaning.role}."
        for text in (text for name, text in tags.items() if name.startswith(prefix)):
            with suppress(ValueError, TypeError):  # a tag can be edited
                found |= dict.fromkeys(json.loads(text), meaning)
    return found
