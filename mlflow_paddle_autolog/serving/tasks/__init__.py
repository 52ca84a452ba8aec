"""What a model does. Each file of this folder has one task, and is found without being listed."""

import logging
import pkgutil
from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from typing import Any

from ..config import Config, checked, nearest, one_of
from ..errors import mlflow_error, refuse
from .base import BY_NAME, Task
from .base import for_shapes as for_shapes

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

# The others hold data that only their front end has.
CHOICES = sorted(name for name, kind in BY_NAME.items() if not fields(kind))
SETTINGS = {name: each for kind in BY_NAME.values() for name, each in kind.settings.items()}
SETTINGS["task"] = one_of("auto", *CHOICES)
PARAMS = [name for name, setting in SETTINGS.items() if setting.is_param]
_LIKENESS_OF_A_SLIP = 0.8


def without_unknown(model_config: Mapping[str, Any]) -> Config:
    """A key that is almost a setting's was meant to change the answers, and so is an error."""
    config = checked(model_config, SETTINGS, "model_config")
    for name in [name for name in config if name not in SETTINGS]:
        text = f"model_config has no setting {name!r}. The nearest is {nearest(name, SETTINGS)!r}."
        if nearest(name, SETTINGS, _LIKENESS_OF_A_SLIP):
            raise refuse(text)
        logging.getLogger("mlflow.paddle").warning("%s It is ignored.", text)
        del config[name]
    return config


def checked_config(model_config: Mapping[str, Any]) -> Config:
    defaults = {name: setting.default for name, setting in SETTINGS.items()}
    return defaults | checked(model_config, SETTINGS, "model_config")


def from_data(data: Mapping[str, Any]) -> Task:
    """The reverse of `Task.as_data`."""
    if (kind := BY_NAME.get(data["name"])) is None:
        raise mlflow_error(f"The task {data['name']!r} is unknown. Upgrade mlflow-paddle-autolog.")
    given = {each.name: data[each.name] for each in fields(kind) if each.name in data}
    parts = [each.name for each in fields(kind) if Task in getattr(each.type, "__mro__", ())]
    return kind(**given | {name: from_data(given[name]) for name in parts if name in given})
