"""The entry point: takes over `mlflow.paddle` and joins `mlflow.autolog()`.

This runs in the middle of every `import mlflow`, so it only registers hooks.
"""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from mlflow.data.dataset import Dataset
from mlflow.utils.import_hooks import register_post_import_hook

import mlflow_paddle_autolog as package
from mlflow_paddle_autolog.patching import Patch
from mlflow_paddle_autolog.upstream import store_hooks, version_range


def from_paddle(dataset: Any, name: str | None = None, digest: str | None = None) -> Dataset:
    """Describe a `paddle.io.Dataset` or `DataLoader` for `mlflow.log_input`."""
    from mlflow_paddle_autolog.training.datasets import PaddleDataset

    return PaddleDataset(dataset, name=name, digest=digest)


def _is_upstream_change(error: ImportError) -> bool:
    return (error.name or "").partition(".")[0] == "mlflow"


def _warn_of_change(error: ImportError) -> None:
    from mlflow_paddle_autolog.faults import once_per_process

    once_per_process.warn(
        "mlflow-paddle-autolog does not work with this version of MLflow, so MLflow's own "
        f"mlflow.paddle is used. Upgrade the plugin. The cause: {error}",
        topic="stock",
    )


def _with_stocks_options(autolog: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    known = inspect.signature(autolog).parameters
    autolog(*args, **{name: value for name, value in kwargs.items() if name in known})


def _hand_back(stock: ModuleType, functions: Mapping[str, Any]) -> None:
    """All of them, since stock's functions call each other."""
    vars(stock).update(functions, __all__=[name for name in functions if name[0] != "_"])
    Patch(stock, "autolog", _with_stocks_options)


def _take_over(stock: ModuleType) -> None:
    ours = {*package.__all__, "_load_pyfunc"}
    stocks = {name: vars(stock).pop(name) for name in ours & vars(stock).keys()}

    def lookup(name: str) -> Any:
        if name not in ours:
            raise AttributeError(f"module {stock.__name__!r} has no attribute {name!r}")
        try:
            return getattr(package, name)
        except ImportError as error:
            if not _is_upstream_change(error):
                raise
            if name not in stocks:
                raise AttributeError(f"{name} does not work with this MLflow: {error}") from error
            _warn_of_change(error)
            _hand_back(stock, stocks)
            return vars(stock)[name]

    vars(stock).update(
        __getattr__=lookup,
        __dir__=lambda: sorted({*vars(stock), *ours}),
        __all__=list(package.__all__),
        FLAVOR_NAME=package.FLAVOR_NAME,
    )


def _autolog_all(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    if "paddle" not in sys.modules and not importlib.util.find_spec("paddle"):
        return
    try:
        from mlflow_paddle_autolog.autologging import follow_global_autolog
    except ImportError as error:
        if not _is_upstream_change(error):
            raise
        _warn_of_change(error)
    else:
        follow_global_autolog(inspect.signature(original).bind(*args, **kwargs).arguments)


def _set_experiment(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    experiment = store_hooks.choose_experiment(original, *args, **kwargs)
    store_hooks.remember_experiment(experiment)
    return experiment


def _join_fluent_api(fluent: ModuleType) -> None:
    Patch(fluent, "autolog", _autolog_all)
    Patch(fluent, "set_experiment", _set_experiment)
    store_hooks.install(
        fluent, partial(importlib.import_module, f"{package.__name__}.offline.script")
    )


def _report(method: str, module: str, /, *args: Any, **kwargs: Any) -> Any:
    original, trainer, *others = args
    if "mlflow" not in (getattr(getattr(trainer, "args", None), "report_to", None) or ()):
        return original(trainer, *others, **kwargs)
    from mlflow_paddle_autolog.integrations.trainers.report_to import report

    return report(method, module, *args, **kwargs)


def _offer_report_to(module: ModuleType) -> None:
    """Now and for good, so that these patches lie under autologging's, which come and go."""
    suite = module.__name__.partition(".")[0]
    with suppress(AttributeError, KeyError):  # the suite then says that it has no "mlflow"
        names = sys.modules[f"{suite}.trainer.integrations"].INTEGRATION_TO_CALLBACK
        if "mlflow" not in names:
            for method in ("train", "evaluate", "predict"):
                Patch(module.Trainer, method, partial(_report, method, module.__name__))
            # A callback never sees its Trainer, nor a failure, so it has nothing to do.
            names["mlflow"] = module.TrainerCallback


def _watch_tokenizers(module: ModuleType) -> None:
    from mlflow_paddle_autolog.upstream import tokenizer_calls

    tokenizer_calls.watch(module)


def _watch_networks(module: ModuleType) -> None:
    from mlflow_paddle_autolog.upstream import language_suites

    with suppress(AttributeError, KeyError):  # an adapter's base then has to be named
        language_suites.watch(module)


def is_switched_off() -> bool:
    return os.environ.get("MLFLOW_PADDLE_PLUGIN", "").strip().lower() in ("0", "false", "no", "off")


if not is_switched_off():
    version_range.drop(package.FLAVOR_NAME)
    register_post_import_hook(_take_over, "mlflow.paddle")
    register_post_import_hook(_join_fluent_api, "mlflow.tracking.fluent")
    for _suite in ("paddlenlp", "paddleformers"):
        register_post_import_hook(_offer_report_to, f"{_suite}.trainer.trainer")
        register_post_import_hook(_watch_tokenizers, f"{_suite}.transformers.tokenizer_utils")
        register_post_import_hook(_watch_networks, f"{_suite}.transformers.model_utils")
