"""The loader of a model whose signature was inferred, or that has none: it checks its input itself.

Held to a signature, MLflow refuses good input (an int64 column for a double, tensors for a picture
model), passes bad input (it drops surplus columns and, over HTTP, cuts 1.5 to 1), and takes longer
than a small network does. So it is told to stand aside, for this loader's models only.
Should these functions of MLflow's go, it enforces the signature as for any other model.
"""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import predictor, servers
from .config import AS_CONFIGURED
from .tasks import PARAMS

Function = Callable[..., Any]

_ARGUMENTS = ["data", "params", "input_schema", "params_schema", "flavor"]
_wrapped: set[str] = set()


class _Rows(list[Any]):
    """MLflow's server repeats the request in front of each error, which megabytes would bury."""

    def __repr__(self) -> str:
        return f"<{len(self)} rows>"


class _Request(dict[str, Any]):
    def __repr__(self) -> str:
        return f"<a request with {', '.join(self)[:200]}>"


def _wrap(module_name: str, name: str, wrapper_for: Callable[[Function], Function]) -> None:
    module = sys.modules.get(module_name)
    original = getattr(module, name, None)
    if original is not None and name not in _wrapped:
        _wrapped.add(name)
        setattr(module, name, functools.wraps(original)(wrapper_for(original)))


def _validating(original: Function) -> Function:
    """Params reach both of this package's loaders, whether or not the signature lists them."""

    def validate(
        data: Any,
        params: Any,
        input_schema: Any,
        params_schema: Any,
        flavor: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if flavor != __name__:
            if flavor != __package__:
                return original(data, params, input_schema, params_schema, flavor, *args, **kwargs)
            data, _ = original(data, None, input_schema, params_schema, flavor, *args, **kwargs)
        if params and not isinstance(params, dict):
            return data, params
        chosen = dict(params) if params else {}
        for spec in () if params_schema is None else params_schema.params:
            if spec.name not in PARAMS:  # it means nothing here, and is no mistake either
                chosen.pop(spec.name, None)
            elif spec.default != AS_CONFIGURED:
                chosen.setdefault(spec.name, spec.default)
        return data, chosen

    is_as_known = list(inspect.signature(original).parameters)[: len(_ARGUMENTS)] == _ARGUMENTS
    return validate if is_as_known else functools.partial(original)


def _loader_of(metadata: Any) -> str | None:
    return getattr(metadata, "flavors", {}).get("python_function", {}).get("loader_module")


def _parsing(original: Function) -> Function:
    signature = inspect.signature(original)
    return lambda *args, **kwargs: _parse(original, signature.bind(*args, **kwargs).arguments)


def _parse(original: Function, given: dict[str, Any]) -> Any:
    """Leave JSON's lists as they are: MLflow makes arrays, which rows of two lengths cannot be."""
    is_ours = _loader_of(given.get("metadata")) == __name__
    if not is_ours or not {"input_schema", "data"} <= given.keys():
        return original(**given)
    given["input_schema"] = None
    try:
        request = json.loads(given["data"])
        params = request.pop("params", None)
        [(key, data)] = request.items()
    except (ValueError, TypeError, AttributeError):
        key = None  # MLflow says what is wrong
    if key not in ("inputs", "instances"):
        parsed = original(**given)
        if type(parsed.data) is not dict:
            return parsed
        data = _Request(parsed.data)  # in the form of OpenAI's API, where MLflow expects no params
        own = data.pop("params") if isinstance(data.get("params"), dict) else {}
        return parsed._replace(data=data, params={**own, **(parsed.params or {})})
    if isinstance(data, dict):
        data = {
            name: _Rows(part) if isinstance(part, list) else part for name, part in data.items()
        }
    parsed = original(**{**given, "data": '{"inputs": [0]}'})
    return parsed._replace(data=_Rows(data) if isinstance(data, list) else data, params=params)


def _invoking(original: Function) -> Function:
    def invocations(data: Any, content_type: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if _loader_of(getattr(model, "metadata", None)) not in (__name__, __package__):
            return original(data, content_type, model, *args, **kwargs)
        call = functools.partial(original, **kwargs)
        return servers.answered(call, data, content_type, model, *args)

    return invocations


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> predictor.Predictor:
    _wrap("mlflow.pyfunc", "_validate_prediction_input", _validating)
    _wrap("mlflow.pyfunc.scoring_server", "_parse_json_data", _parsing)
    _wrap("mlflow.pyfunc.scoring_server", "invocations", _invoking)
    return predictor._load_pyfunc(path, model_config)
