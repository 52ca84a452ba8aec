"""Working while the store is away, and the variable `MLFLOW_PADDLE_OFFLINE` that asks for it."""

import os

VARIABLE = "MLFLOW_PADDLE_OFFLINE"


def _value() -> str:
    return os.environ.get(VARIABLE, "").strip().lower()


def is_forced() -> bool:
    """Nothing is sent."""
    return _value() in ("1", "true", "yes", "on")


def is_auto() -> bool:
    """Nothing waits for a store that does not answer."""
    return _value() == "auto"


def covers_script() -> bool:
    """Whether all the script's calls are protected, and not only those to runs of ours."""
    return is_forced() or is_auto()
