"""Checks what a user asks of a model when they ask, so that a mistake shows before any training."""

import os
from typing import Any

from mlflow.exceptions import MlflowException

from ..options import OptionError, Options
from ..serving.config import Config
from ..upstream import mlflow_models
from .requirements import obstacle_to_onnx


def read_config(given: Any) -> Config:
    """Return the checked settings of a dictionary or a YAML file, without defaults."""
    is_file = isinstance(given, (str, os.PathLike))
    config = (mlflow_models.read_model_config(str(given)) if is_file else given) or {}
    if config == {}:
        return {}
    from ..serving.tasks import without_unknown  # only now, since the tasks import much

    return without_unknown(config)


def ready_for_saving(options: Options) -> Options:
    """Return the options with `model_config` read. Raises if they need what is not installed."""
    if options.export_onnx and not options.disable and (problem := obstacle_to_onnx()):
        raise OptionError(f"`export_onnx` needs {problem}")
    if options.model_config is None:
        return options
    try:
        return options.updated({"model_config": read_config(options.model_config)})
    except MlflowException as error:
        raise OptionError(error.message) from None
