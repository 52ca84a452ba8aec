"""Tells a store that is away from one that says no."""

import enum
import re

import requests
from mlflow.exceptions import MlflowException

from ..internals.private_names import MissingName
from ..journal.reader import JournalError


class Failure(enum.Enum):
    AWAY = "unreachable or overloaded: try again for as long as it takes"
    REFUSED = "the same request will get the same answer"
    UNCLEAR = "an internal error, of the store or of this one item"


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
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _http_status(error: BaseException) -> int | None:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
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


def is_rate_limit(error: BaseException) -> bool:
    """Unlike a gateway's error, this says that the request was not carried out."""
    return any(_http_status(cause) == 429 for cause in _causes(error))


def is_timeout(error: BaseException) -> bool:
    return any("timed out" in str(cause).lower() for cause in _causes(error))


def is_missing(error: BaseException) -> bool:
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


def already_exists(error: BaseException) -> bool:
    return getattr(error, "error_code", None) in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")
