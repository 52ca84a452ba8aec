"""The loader of a model whose signature was inferred: the model checks its input itself.

Held to any signature, MLflow refuses good input (an int64 column for a double, a float64
image), passes bad input (it drops surplus columns and, over HTTP, cuts 1.5 to 1), and takes
longer than a small network does. So it is told to stand aside, for this loader's models only.
Should these two functions of MLflow's go, it enforces the signature as for any other model.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import predictor

_wrapped: set[str] = set()


def _drop_schema(module_name: str, name: str, loader_of: Callable[[dict[str, Any]], Any]) -> None:
    module = sys.modules.get(module_name)
    original = getattr(module, name, None)
    if original is None or name in _wrapped:
        return
    _wrapped.add(name)
    parameters = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def without_schema(*args: Any, **kwargs: Any) -> Any:
        arguments = {**dict(zip(parameters, args, strict=False)), **kwargs}
        if "input_schema" in arguments and loader_of(arguments) == __name__:
            return original(**{**arguments, "input_schema": None})
        return original(*args, **kwargs)

    setattr(module, name, without_schema)


def _loader_in_metadata(arguments: dict[str, Any]) -> str | None:
    flavors = getattr(arguments.get("metadata"), "flavors", {})
    return flavors.get("python_function", {}).get("loader_module")


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> predictor.Predictor:
    _drop_schema("mlflow.pyfunc", "_validate_prediction_input", lambda given: given.get("flavor"))
    _drop_schema("mlflow.pyfunc.scoring_server", "_parse_json_data", _loader_in_metadata)
    return predictor._load_pyfunc(path, model_config)
