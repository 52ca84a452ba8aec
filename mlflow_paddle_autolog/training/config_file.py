"""Writes a suite's configuration as plain YAML, which the suite can read again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from ..gate import public_settings
from ..runs.params import MAX_PARAM_LENGTH, to_text


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else to_text(value, MAX_PARAM_LENGTH)


def as_yaml(config: object) -> str:
    return yaml.safe_dump(public_settings(_plain(config)), allow_unicode=True, sort_keys=False)
