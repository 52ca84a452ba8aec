"""How each task is scored. A file of this folder is found without being listed."""

import pkgutil
from importlib import import_module

from .base import BY_TASK as BY_TASK

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
