"""MLflow's HTTP requests as our threads make them: once each, and judged by their status."""

import inspect
import json
import logging
import math
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from types import SimpleNamespace
from typing import Any

import requests
from mlflow.environment_variables import (
    MLFLOW_HTTP_REQUEST_MAX_RETRIES,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
    MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER,
)
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import (
    REQUEST_LIMIT_EXCEEDED,
    TEMPORARILY_UNAVAILABLE,
    ErrorCode,
)
from mlflow.utils import rest_utils

from ..patching import Patch
from .private_names import attribute, if_missing

STATUS_FIELD = "http_status"  # in the `json` of a `RestException`
LONGEST_RETRY_AFTER = 3600.0
# Tracking and artifacts are asked to wait apart, so that metrics never wait for files.
_SERVICE = re.compile(r".*?/api/[\d.]+/[^/?]+|[^?]*")

_thread = threading.local()
_closed_until: dict[str, float] = {}  # by service, in `time.monotonic`
_sdk_clients: "weakref.WeakSet[Any]" = weakref.WeakSet()


class AskedToWait(MlflowException):
    """A request was not sent, because the time that `Retry-After` named has not come."""

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"the server has asked for no requests in the next {math.ceil(seconds)} s",
            error_code=REQUEST_LIMIT_EXCEEDED,
        )


class _ErrorResponse(Exception):
    """Carries a response past the retries of Databricks' SDK."""


@contextmanager
def single_attempts(timeout: float = math.inf) -> Iterator[None]:
    """On this thread, send each request once: a blind retry of a create makes a second run."""
    outer = _limits()
    _thread.limits = {
        MLFLOW_HTTP_REQUEST_MAX_RETRIES.name: 0,
        MLFLOW_HTTP_REQUEST_TIMEOUT.name: timeout,
    }
    try:
        yield
    finally:
        _thread.limits = outer


def _limits() -> dict[str, float]:
    """Empty on a thread that is not ours."""
    return getattr(_thread, "limits", {})


def _on_our_threads(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    def choose(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if _limits() else original(*args, **kwargs)

    Patch(owner, name, choose)


def _limited(name: str, users_value: Callable[[], float]) -> float:
    return min(users_value(), _limits()[name])


def _time_in(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return float(mktime_tz(parts))
    return None


def seconds_to_wait(retry_after: str, date: str = "") -> float:
    """From a response's headers. The server's own `date` makes up for a clock that is wrong."""
    if retry_after.strip().isdecimal():
        seconds = float(retry_after.strip())
    else:
        seconds = (_time_in(retry_after) or 0) - (_time_in(date) or time.time())
    return min(max(seconds, 0), LONGEST_RETRY_AFTER)


def _keep_status(response: requests.Response) -> None:
    """MLflow raises a JSON error without its status, and a gateway's as an internal error."""
    with suppress(ValueError):
        if isinstance(body := json.loads(response.text), dict):
            if body.get("error_code") not in list(ErrorCode.keys()):
                body = {"message": f"HTTP {response.status_code}: {response.text}"}
            response._content = json.dumps(body | {STATUS_FIELD: response.status_code}).encode()


def _exchange(method: str, url: str, send: Callable[[], requests.Response]) -> requests.Response:
    service = _SERVICE.findall(url)[0]
    if (seconds := _closed_until.get(service, -math.inf) - time.monotonic()) > 0:
        raise AskedToWait(seconds)
    response = send()
    status, headers = response.status_code, response.headers
    is_busy = status in (408, 429) or status >= 500
    if is_busy and "Retry-After" in headers and MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER.get():
        seconds = seconds_to_wait(headers["Retry-After"], headers.get("Date", ""))
        _closed_until[service] = time.monotonic() + seconds
    is_page = "text/html" in headers.get("Content-Type", "")  # some servers label their JSON so
    if not response.ok:
        _keep_status(response)
    elif method.upper() != "GET" and is_page and response.content.lstrip()[:1] not in b"{":
        # MLflow takes any 200 for the success of an upload, that of a proxy's login page too.
        raise MlflowException(
            "a web page came in place of the store's answer, as when a proxy wants a login",
            error_code=TEMPORARILY_UNAVAILABLE,
        )
    return response


def _send_plainly(send: Callable[..., Any], /, *args: Any, **kwargs: Any) -> requests.Response:
    call = inspect.signature(send).bind(*args, **kwargs)
    given = call.arguments
    # urllib3 would raise for these, and drop the response with its headers.
    transient, given["retry_codes"] = given["retry_codes"], ()
    response = _exchange(given["method"], given["url"], partial(send, *call.args, **call.kwargs))
    if response.status_code in transient and given.get("raise_on_status", True):
        rest_utils.augmented_raise_for_status(response)
    return response


def _send_for_sdk(send: Callable[..., Any], /, method: str, url: str, **kwargs: Any) -> Any:
    """Raises only errors that the SDK does not know, and so does not retry."""
    kwargs["timeout"] = _limited(
        MLFLOW_HTTP_REQUEST_TIMEOUT.name,
        lambda: kwargs.get("timeout") or MLFLOW_HTTP_REQUEST_TIMEOUT.get(),
    )
    try:
        response = _exchange(method, url, partial(send, method, url, **kwargs))
    except requests.RequestException as error:
        raise MlflowException(f"API request to {url} failed with exception {error}") from error
    if not response.ok:
        raise _ErrorResponse(response)
    return response


def _call_sdk(do: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return do(*args, **kwargs)
    except _ErrorResponse as error:
        return {"contents": SimpleNamespace(_response=error.args[0])}


@if_missing("On Databricks, a request whose reply is lost may be carried out twice.")
def _stop_retries(api: Any) -> None:
    session = attribute(getattr(api, "_api_client", api), "_session")
    _on_our_threads(api, "do", _call_sdk)
    _on_our_threads(session, "request", _send_for_sdk)


def _open_sdk(open_client: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Databricks' SDK has retries of its own, which no setting turns off."""
    client = open_client(*args, **kwargs)
    if client not in _sdk_clients:
        _stop_retries(client.api_client)
        _sdk_clients.add(client)
    return client


# MLflow takes these from the environment, which is the user's and is shared by all threads.
for _variable in (MLFLOW_HTTP_REQUEST_MAX_RETRIES, MLFLOW_HTTP_REQUEST_TIMEOUT):
    _on_our_threads(_variable, "get", partial(_limited, _variable.name))
if hasattr(rest_utils, "_get_http_response_with_retries"):
    _on_our_threads(rest_utils, "_get_http_response_with_retries", _send_plainly)
if hasattr(rest_utils, "get_workspace_client"):
    _on_our_threads(rest_utils, "get_workspace_client", _open_sdk)
    # `functools.wraps` leaves out the methods of a cache.
    for _name in ("cache_clear", "cache_info"):
        vars(rest_utils.get_workspace_client)[_name] = getattr(
            rest_utils.get_workspace_client.__wrapped__, _name, None
        )
# A database that is locked or away would print a traceback at each of our attempts.
logging.getLogger("mlflow.store.db.utils").addFilter(
    lambda record: record.levelno < logging.WARNING or not _limits()
)
