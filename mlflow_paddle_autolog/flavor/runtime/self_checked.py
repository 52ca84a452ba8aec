"""The loader of a model whose signature was inferred, or that has none: it checks its input itself.

Held to any signature, MLflow refuses good input (an int64 column for a double, a float64
image, a JPEG), passes bad input (it drops surplus columns and, over HTTP, cuts 1.5 to 1), and
takes longer than a small network does. So it is told to stand aside, for this loader's models only.
Should these two functions of MLflow's go, it enforces the signature as for any other model.
"""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import predictor
from .config import PARAMS

_wrapped: set[str] = set()


class _Rows(list[Any]):
    """MLflow's server repeats the request in front of each error, which megabytes would bury."""

    def __repr__(self) -> str:
        return f"<{len(self)} rows>"


def _wrap(module_name: str, name: str, replacement: Callable[..., Any]) -> None:
    module = sys.modules.get(module_name)
    original = getattr(module, name, None)
    if original is None or name in _wrapped:
        return
    _wrapped.add(name)
    parameters = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, {**dict(zip(parameters, args, strict=False)), **kwargs})

    setattr(module, name, wrapper)


def _validate(original: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Params reach both of this package's loaders, whether or not the signature lists them."""
    loader = given.get("flavor")
    if loader not in (__name__, __package__) or not {"input_schema", "params"} <= given.keys():
        return original(**given)
    schema = None if loader == __name__ else given["input_schema"]
    data, defaults = original(**{**given, "input_schema": schema, "params": None})
    listed, params = defaults or {}, given["params"] or {}
    if not isinstance(params, dict):
        return data, params
    # Others that a signature lists mean nothing here, and are no mistake either.
    return data, {k: v for k, v in (listed | params).items() if k in PARAMS or k not in listed}


def _parse(original: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Leave JSON's lists as they are: MLflow makes arrays, which rows of two lengths cannot be."""
    flavors = getattr(given.get("metadata"), "flavors", {})
    is_ours = flavors.get("python_function", {}).get("loader_module") == __name__
    if not is_ours or not {"input_schema", "data"} <= given.keys():
        return original(**given)
    given["input_schema"] = None
    try:
        request = json.loads(given["data"])
        params = request.pop("params", None)
        [(key, data)] = request.items()
    except (ValueError, TypeError, AttributeError, RecursionError):
        key = None  # MLflow says what is wrong
    if key not in ("inputs", "instances"):
        return original(**given)
    if isinstance(data, dict):
        data = {
            name: _Rows(part) if isinstance(part, list) else part for name, part in data.items()
        }
    parsed = original(**{**given, "data": '{"inputs": [0]}'})
    return parsed._replace(data=_Rows(data) if isinstance(data, list) else data, params=params)


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> predictor.Predictor:
    _wrap("mlflow.pyfunc", "_validate_prediction_input", _validate)
    _wrap("mlflow.pyfunc.scoring_server", "_parse_json_data", _parse)
    return predictor._load_pyfunc(path, model_config)
