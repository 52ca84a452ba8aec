"""Turns our own faults into single warnings, so that they never stop training."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .interruptions import is_interruption

# A child of MLflow's logger, so it shares MLflow's handler and level.
logger = logging.getLogger("mlflow.paddle")

# Called with every exception that `guard` swallows. The tests fail on them.
observers: list[Callable[[Exception], None]] = []

_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY_SECRET = re.compile(
    r"([?&;][\w.-]*(?:password|passwd|pwd|token|secret|key|sig|signature|credential)=)[^&;\s]*",
    re.IGNORECASE,
)


def mask_credentials(text: str) -> str:
    return _QUERY_SECRET.sub(r"\1***", _URL_USER.sub("", text))


def describe(error: BaseException) -> str:
    """One short line on an error, safe to print and to store."""
    text = mask_credentials(" ".join(str(error).split()))
    if len(text) > 400:
        text = f"{text[:150]} ... {text[-250:]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class Reporter:
    """Says each thing once for one training."""

    def __init__(self, silent: bool = False) -> None:
        self.silent = silent
        self._said: set[str] = set()

    def warn(self, message: str, *, topic: str | None = None) -> None:
        topic = topic or message
        if topic not in self._said and not self.silent:
            self._said.add(topic)
            logger.warning("%s", message)

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """Let one piece of logging fail alone."""
        try:
            yield
        except Exception as error:
            if is_interruption(error):
                raise
            for observer in observers:
                observer(error)
            self.warn(f"Could not log {what}: {describe(error)}", topic=what)
            logger.debug("Traceback for %s", what, exc_info=True)
