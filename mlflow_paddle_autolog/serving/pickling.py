"""Pickles a loaded model as its files, so that it opens in a process that has neither them nor
this package.
"""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from .config import Config


def _opener() -> Callable[..., Any]:
    # Nested, so that cloudpickle stores its code instead of its name.
    def open_model(files: dict[str, bytes], config: dict[str, Any]) -> Any:
        import importlib
        import sys
        import tempfile
        from pathlib import Path

        import yaml

        described = yaml.safe_load(files["MLmodel"])
        described["flavors"]["paddle"].pop("files", None)  # only those that predicting reads came
        flavor = described["flavors"]["python_function"]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, data in {**files, "MLmodel": yaml.safe_dump(described).encode()}.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            sys.path.insert(0, code := str(Path(folder, flavor.get("code") or "code")))
            try:
                importlib.import_module("mlflow.pyfunc")
                return importlib.import_module(flavor["loader_module"])._load_pyfunc(folder, config)
            finally:
                sys.path.remove(code)

    return open_model


class _Call:
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def reduction(files: dict[str, bytes], config: Config) -> tuple[Any, ...]:
    return pickle.loads, (cloudpickle.dumps(_Call(_opener(), files, config)),)
