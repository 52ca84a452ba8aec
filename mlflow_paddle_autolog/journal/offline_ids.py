"""The ids by which a script knows what the store has yet to make.

They can be told from a store's ids by sight, so delivery finds them in any tag, param or URI.
"""

import re
import uuid

_MARK = "0ff11e00"
SCHEME = "mlflow-paddle-offline"
_EXPERIMENT = "offline-experiment:"
_VERSION = "offline-version-of:"

# The client cannot choose ids, so what it makes carries a key by which it is found again.
KEY_TAG = "mlflow.paddle.key"
RUN_TAG = "paddle.offline_run_id"

ID = re.compile(rf"(?:m-)?{_MARK}[0-9a-f]{{24}}")
LOCATION = re.compile(rf"{SCHEME}:/(?P<id>{ID.pattern})/artifacts")


def new_key() -> str:
    """A run's key is its offline id."""
    return _MARK + uuid.uuid4().hex[len(_MARK) :]


def is_one(identifier: str) -> bool:
    return ID.fullmatch(identifier) is not None


def are_in(text: str) -> bool:
    return _MARK in text or text.startswith((_EXPERIMENT, _VERSION))


def of_model(key: str) -> str:
    """The id for what an operation calls a model: its key, or the id that a store gave it."""
    return key if key.startswith("m-") else f"m-{key}"


def model_key(model_id: str) -> str:
    return model_id.removeprefix("m-") if is_one(model_id) else model_id


def location_of(identifier: str) -> str:
    return f"{SCHEME}:/{identifier}/artifacts"


def of_experiment(name: str) -> str:
    return _EXPERIMENT + name


def experiment_name(identifier: str | None) -> str | None:
    is_offline = identifier and identifier.startswith(_EXPERIMENT)
    return str(identifier).removeprefix(_EXPERIMENT) if is_offline else None


def of_version(key: str | None, source: str) -> str:
    """Stands for the number that the registry will give a version."""
    return f"{_VERSION}{key or ''}:{source}"


def version_parts(version: object) -> tuple[str | None, str] | None:
    """The key and the source in the offline id of a version."""
    key, _, source = str(version).removeprefix(_VERSION).partition(":")
    return (key or None, source) if str(version).startswith(_VERSION) else None
