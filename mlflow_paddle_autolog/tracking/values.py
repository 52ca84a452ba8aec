"""Turns what training code holds into metric values and param text."""

import dataclasses
import enum
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..faults import mask_credentials

MAX_PARAM_LENGTH = 6000
MAX_TAG_LENGTH = 5000

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Whole words only: `hub_token` is a secret; `tokenizer`, `max_tokens`, `pad_token_id` are not.
_SECRET = re.compile(
    r"(token|(api|access|secret|private|auth)_?key)$|secret|passw(or)?d|credential|authorization",
    re.IGNORECASE,
)
_VOCABULARY = re.compile(r"(pad|mask|bos|eos|unk|sep|cls)_token", re.IGNORECASE)


def holds_one_number(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    return isinstance(shape, (list, tuple)) and math.prod(shape) == 1


def to_number(value: Any) -> float | None:
    """None for what is not a scalar."""
    if type(value) is float:
        return value
    if isinstance(value, (list, tuple)) and len(value) == 1:
        return to_number(value[0])
    if hasattr(value, "shape"):
        if not holds_one_number(value):
            return None
        if "bf" in str(value.dtype).lower():  # NumPy would read bfloat16 as an integer
            value = value.astype("float32")
        value = np.asarray(value).item()
    try:
        return None if isinstance(value, (str, bytes)) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def to_text(value: Any, limit: int = MAX_PARAM_LENGTH) -> str:
    if isinstance(value, enum.Enum):
        value = value.value
    elif hasattr(value, "numpy") and holds_one_number(value):
        value = to_number(value)
    elif callable(value) and hasattr(value, "__qualname__"):
        value = value.__qualname__
    text = value if isinstance(value, str) else _ADDRESS.sub("", str(value))
    return _UNSTORABLE.sub("\ufffd", text)[:limit]


def flatten(params: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Nested settings as dotted names. A list, since two paths can spell the same name."""
    if type(params) in (float, int, str) or hasattr(params, "shape"):
        return [(prefix, params)]
    if dataclasses.is_dataclass(params) or type(params).__name__.endswith("Namespace"):
        params = vars(params)
    if not isinstance(params, Mapping) or (prefix and not params):
        return [(prefix, params)]
    return [
        pair
        for key, value in params.items()
        for pair in flatten(value, f"{prefix}.{key}" if prefix else str(key))
    ]


def _is_secret(key: str, value: Any) -> bool:
    is_count = isinstance(value, numbers.Number) and key.lower().endswith("token")
    is_harmless = is_count or isinstance(value, bool) or _VOCABULARY.fullmatch(key)
    return bool(_SECRET.search(key)) and not is_harmless


def without_secrets(settings: Any) -> Any:
    """For settings that a front end holds, which the user never chose to publish."""
    if isinstance(settings, Mapping):
        return {
            # The keys of `label2id` are data, and a class may well be called `reset_password`.
            key: value if str(key).endswith("2id") else without_secrets(value)
            for key, value in settings.items()
            if not _is_secret(str(key), value)
        }
    if type(settings) in (list, tuple):
        return type(settings)(map(without_secrets, settings))
    return mask_credentials(settings) if isinstance(settings, str) else settings
