"""A model's settings are its `model_config`, and some are also `params` of one prediction."""

import difflib
import functools
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .errors import refuse

Config = dict[str, Any]

# As a param, it leaves the choice to `model_config`. MLflow wants a default for every param.
AS_CONFIGURED = "default"
_MOST_THREADS = 8  # unless a number is asked for


class Setting(NamedTuple):
    default: Any
    accepts: Callable[[Any], object]
    wanted: str  # what it accepts, in words
    is_param: bool = False


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_count(value: Any) -> bool:
    return is_integer(value) and value > 0


def count(default: int, *, is_param: bool = False) -> Setting:
    return Setting(default, is_count, "a positive integer", is_param)


def one_of(*values: Any, is_param: bool = False) -> Setting:
    """The first is the default."""
    return Setting(values[0], values.__contains__, ", ".join(map(str, values)), is_param)


@functools.cache
def _cores() -> int:
    import joblib  # it knows a container's share of them

    return joblib.cpu_count()


def thread_count(config: Config) -> int:
    return min(_cores(), _MOST_THREADS) if config["threads"] == "auto" else config["threads"]


def nearest(name: Any, names: Iterable[str], likeness: float = 0) -> str | None:
    return next(iter(difflib.get_close_matches(str(name).lower(), names, 1, likeness)), None)


def checked(given: Mapping[str, Any], settings: Mapping[str, Setting], where: str) -> Config:
    if not isinstance(given, Mapping):
        raise refuse(f"{where} takes a dictionary, not {type(given).__name__}.")
    for name, value in given.items():
        is_array = getattr(value, "ndim", 0) > 0
        if name in settings and (is_array or not settings[name].accepts(value)):
            raise refuse(f"`{name}` in {where} takes {settings[name].wanted}, not {value!r}.")
    # YAML cannot hold NumPy's numbers.
    return {k: v.item() if getattr(v, "shape", None) == () else v for k, v in given.items()}
