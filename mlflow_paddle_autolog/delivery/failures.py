"""Tells a store that is away from one that says no."""

import enum
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import requests
from mlflow.exceptions import MlflowException, RestException

from ..journal.reader import JournalError
from ..upstream import mlflow_http
from ..upstream.private_names import MissingName


class Failure(enum.Enum):
    AWAY = "unreachable or overloaded: try again for as long as it takes"
    REFUSED = "the same request will get the same answer"
    UNCLEAR = "an internal error, of the store or of this one item"


class DependencyPending(Exception):
    """An operation needs something that another journal has yet to send."""


class VersionPending(DependencyPending):
    """The registry is still working on a version."""


_BUSY = {408, 429, 502, 503, 504}
_STATUS_IN_TEXT = re.compile(r"too many (\d{3}) error responses|failed with error code (\d{3})")
_CONNECTION_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    ConnectionError,
    TimeoutError,
)


def _causes(error: BaseException) -> list[BaseException]:
    """Down to a server's answer. What lies below that was only being handled at the time."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        if _status_of_response(chain[-1]):
            break
        chain.append(cause)
    return chain


def first_cause(error: BaseException) -> BaseException:
    return _causes(error)[-1]


def _status_of_response(error: BaseException) -> int | None:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    return error.json.get(mlflow_http.STATUS_FIELD) if isinstance(error, RestException) else None


def _http_status(error: BaseException) -> int | None:
    if status := _status_of_response(error):
        return status
    if match := _STATUS_IN_TEXT.search(str(error)):
        return int(match[1] or match[2])
    return error.get_http_status_code() if isinstance(error, MlflowException) else None


def classify(error: BaseException) -> Failure:
    if isinstance(error, (JournalError, MissingName)):
        return Failure.REFUSED
    causes = _causes(error)
    statuses = [status for cause in causes if (status := _http_status(cause))]
    if any(status in _BUSY for status in statuses):
        return Failure.AWAY
    if any(isinstance(cause, _CONNECTION_ERRORS) for cause in causes):
        return Failure.AWAY
    if any(400 <= status < 500 for status in statuses):
        return Failure.REFUSED
    return Failure.UNCLEAR


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, MlflowException) and classify(error) is Failure.REFUSED


def is_on_the_way(error: BaseException) -> bool:
    """Whether the network or a server failed, as opposed to the call being wrong."""
    if (failure := classify(error)) is not Failure.UNCLEAR:
        return failure is Failure.AWAY
    is_http = isinstance(error, (RestException, requests.RequestException))
    return is_http or "API request to" in str(error)


def is_unknown_route(error: BaseException) -> bool:
    """As a server without logged models answers a request for one."""
    return _http_status(error) in (404, 405, 501) and not is_missing(error)


@contextmanager
def unless(is_harmless: Callable[[Exception], bool]) -> Iterator[None]:
    """Leave the block quietly on the errors that are harmless here."""
    try:
        yield
    except Exception as error:
        if not is_harmless(error):
            raise


def is_rate_limit(error: BaseException) -> bool:
    """Unlike a gateway's error, this says that the request was not carried out."""
    return any(_http_status(cause) == 429 for cause in _causes(error))


def was_turned_away(error: BaseException) -> bool:
    """Whether the request is known not to have been carried out."""
    return is_rate_limit(error) or classify(error) is Failure.REFUSED


def was_held_back(error: BaseException) -> bool:
    """Whether the request was never sent, because the server had asked us to wait."""
    return any(isinstance(cause, mlflow_http.AskedToWait) for cause in _causes(error))


def is_timeout(error: BaseException) -> bool:
    return any("timed out" in str(cause).lower() for cause in _causes(error))


def is_missing(error: BaseException) -> bool:
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


def already_exists(error: BaseException) -> bool:
    return getattr(error, "error_code", None) in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")
