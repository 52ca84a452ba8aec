"""Pickles a network that cannot be exported."""

import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import paddle

from ..internals import paddle_core

_INSTALLED = ("site-packages", "dist-packages")


class _Pickler(cloudpickle.CloudPickler):
    """Leaves out the weights, which are saved beside the pickle in Paddle's own format."""

    def __init__(self, file: Any, network: Any) -> None:
        super().__init__(file)
        self._keys = {id(tensor): key for key, tensor in network.state_dict().items()}
        self._parameters = {id(parameter) for parameter in network.parameters()}

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, paddle.Tensor):
            return None
        source: Any = self._keys.get(id(value))
        if source is None:
            source = paddle_core.to_numpy(value if paddle_core.has_value(value) else [])
        return id(value), source, value.name, id(value) in self._parameters, value.stop_gradient


def _users_modules() -> list[ModuleType]:
    """Source files that no requirement would install where the model is served."""
    standard = sysconfig.get_path("stdlib")
    found = []
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if not (isinstance(file, str) and file.endswith(".py") and module.__name__ == name):
            continue
        is_installed = file.startswith(standard) or any(p in _INSTALLED for p in Path(file).parts)
        if not is_installed and not name.startswith(("__main__", "mlflow", "paddle.")):
            found.append(module)
    return found


def write_pickle(network: Any, path: Path) -> None:
    registered = cloudpickle.list_registry_pickle_by_value()
    by_value = [module for module in _users_modules() if module.__name__ not in registered]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        with open(path, "wb") as file:
            _Pickler(file, network).dump(network)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
