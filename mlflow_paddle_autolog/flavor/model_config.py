"""Reads the `model_config` that a user gives for saving, so that a mistake in it shows at once."""

import os
from typing import Any

from mlflow.exceptions import MlflowException

from ..internals import mlflow_models
from ..options import OptionError, Options
from .runtime.config import Config, checked_config


def read_config(given: Any) -> Config:
    """Return the checked settings of a dictionary or a YAML file, without defaults."""
    is_file = isinstance(given, (str, os.PathLike))
    config = (mlflow_models.read_model_config(str(given)) if is_file else given) or {}
    checked = checked_config(config)
    return {name: checked[name] for name in config}


def with_config_read(options: Options) -> Options:
    if options.model_config is None:
        return options
    try:
        return options.updated({"model_config": read_config(options.model_config)})
    except MlflowException as error:
        raise OptionError(error.message) from None
