"""The entry point: takes over `mlflow.paddle` and joins `mlflow.autolog()`.

This runs in the middle of every `import mlflow`, so it only registers hooks.
"""

import functools
import importlib.util
import inspect
import os
import sys
from types import ModuleType
from typing import Any

from mlflow.data.dataset import Dataset
from mlflow.utils.import_hooks import register_post_import_hook

import mlflow_paddle_autolog as package
from mlflow_paddle_autolog.internals import experiment_names


def from_paddle(dataset: Any, name: str | None = None, digest: str | None = None) -> Dataset:
    """Describe a `paddle.io.Dataset` or `DataLoader` for `mlflow.log_input`."""
    from mlflow_paddle_autolog.tracking.datasets import PaddleDataset

    return PaddleDataset(dataset, name=name, digest=digest)


def _take_over(stock: ModuleType) -> None:
    ours = {*package.__all__, "_load_pyfunc"}

    def lookup(name: str) -> Any:
        if name not in ours:
            raise AttributeError(f"module {stock.__name__!r} has no attribute {name!r}")
        return getattr(package, name)

    for name in ours - {"FLAVOR_NAME"}:
        vars(stock).pop(name, None)
    vars(stock).update(
        __getattr__=lookup,
        __dir__=lambda: sorted({*vars(stock), *ours}),
        __all__=list(package.__all__),
        FLAVOR_NAME=package.FLAVOR_NAME,
    )


def _join_fluent_api(fluent: Any) -> None:
    autolog_all, set_experiment = fluent.autolog, fluent.set_experiment

    @functools.wraps(autolog_all)
    def autolog(*args: Any, **kwargs: Any) -> None:
        autolog_all(*args, **kwargs)
        if "paddle" in sys.modules or importlib.util.find_spec("paddle"):
            from mlflow_paddle_autolog.autologging import follow_global_autolog

            follow_global_autolog(inspect.signature(autolog_all).bind(*args, **kwargs).arguments)

    @functools.wraps(set_experiment)
    def set_and_remember_experiment(*args: Any, **kwargs: Any) -> Any:
        experiment = set_experiment(*args, **kwargs)
        experiment_names.remember(experiment)
        return experiment

    fluent.autolog, fluent.set_experiment = autolog, set_and_remember_experiment


if os.environ.get("MLFLOW_PADDLE_PLUGIN", "").strip().lower() not in ("0", "false", "no", "off"):
    register_post_import_hook(_take_over, "mlflow.paddle")
    register_post_import_hook(_join_fluent_api, "mlflow.tracking.fluent")
