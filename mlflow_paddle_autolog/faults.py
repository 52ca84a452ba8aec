"""Turns our own faults into single warnings, so that they never stop training."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .credentials import mask_credentials
from .signals.interruptions import is_interruption

# A child of MLflow's logger, so it shares MLflow's handler and level.
logger = logging.getLogger("mlflow.paddle")


def describe(error: BaseException, mask: Callable[[str], str] = str) -> str:
    """One short line on an error, safe to print and to store. `mask` gets its whole text first."""
    text = mask_credentials(" ".join(mask(str(error)).split()))
    if len(text) > 400:
        text = f"{text[:150]} ... {text[-250:]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class Reporter:
    """Says each thing once for one training."""

    # Called with every exception that `guard` swallows. The tests fail on them.
    on_fault: Callable[[Exception], None] | None = None

    def __init__(self, silent: bool = False) -> None:
        self.silent = silent
        self._said: set[str] = set()

    def warn(self, message: str, *, topic: str | None = None) -> None:
        topic = topic or message
        if topic not in self._said and not self.silent:
            self._said.add(topic)
            logger.warning("%s", message)

    def inform(self, message: str) -> None:
        if not self.silent:
            logger.info("%s", message)

    def report(self, what: str, error: Exception) -> None:
        """Say that `what` was not logged. An error that is the user's is raised again."""
        if is_interruption(error):
            raise error
        if Reporter.on_fault:
            Reporter.on_fault(error)
        self.warn(f"Could not log {what}: {describe(error)}", topic=what)
        logger.debug("Traceback for %s", what, exc_info=error)

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """Let one piece of logging fail alone."""
        try:
            yield
        except Exception as error:
            self.report(what, error)


# For what holds for every training of the process, such as a version that we do not know.
once_per_process = Reporter()
