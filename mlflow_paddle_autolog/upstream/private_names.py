"""Looks MLflow's private names up when they are needed, so that a missing one costs one feature."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.utils.autologging_utils import get_autologging_config

from .. import FLAVOR_NAME
from ..faults import once_per_process

P = ParamSpec("P")
T = TypeVar("T")


class MissingName(MlflowException, ImportError):
    def __init__(self, name: str) -> None:
        MlflowException.__init__(
            self, f"MLflow {mlflow.__version__} has no {name}, which mlflow-paddle-autolog uses."
        )
        self.name = name


def attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        holder = getattr(owner, "__name__", type(owner).__name__)
        raise MissingName(f"{holder}.{name}") from None


def find(path: str) -> Any:
    """Return the object at a path such as `mlflow.tracking.fluent._active_run_stack`."""
    module, _, name = path.rpartition(".")
    try:
        return attribute(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or path):
            raise
        raise MissingName(path) from None


def if_missing(
    consequence: str, otherwise: Callable[[], Any] = lambda: None
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Let the decorated function warn once, and return `otherwise()`, when a name is missing."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except MissingName as error:
                if not get_autologging_config(FLAVOR_NAME, "silent", False):
                    once_per_process.warn(f"{error.message} {consequence}", topic=error.name)
                return otherwise()

        return call

    return decorate
