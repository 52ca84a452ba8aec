"""MLflow autologging and model flavor for PaddlePaddle.

import mlflow

mlflow.paddle.autolog()
model.fit(train_data, eval_data, epochs=10)
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

FLAVOR_NAME = "paddle"

# Loaded on first use, because every `import mlflow` imports this package.
_HOMES = {
    "autolog": "autologging",
    "save_model": "model.saving",
    "log_model": "model.saving",
    "log_ocr_pipeline": "model.ocr_pipeline",
    "evaluate": "evaluation.evaluating",
    "quantize": "evaluation.quantizing",
    "load_model": "model.loading",
    "load_weights": "model.loading",
    "_load_pyfunc": "model.loading",
    "get_default_pip_requirements": "model.requirements",
    "get_default_conda_env": "model.requirements",
    "load_checkpoint": "training.resume",
    "list_checkpoints": "training.resume",
    "MlflowCallback": "integrations.hapi.callbacks",
    "LiveCurves": "integrations.hapi.callbacks",
    "PaddleSegCallback": "integrations.paddleseg.callback",
    "Tracker": "training.tracker",
    "history": "views.history",
}

__all__ = [
    "FLAVOR_NAME",
    "LiveCurves",
    "MlflowCallback",
    "PaddleSegCallback",
    "Tracker",
    "autolog",
    "evaluate",
    "get_default_conda_env",
    "get_default_pip_requirements",
    "history",
    "list_checkpoints",
    "load_checkpoint",
    "load_model",
    "load_weights",
    "log_model",
    "log_ocr_pipeline",
    "quantize",
    "save_model",
]

if TYPE_CHECKING:
    from .autologging import autolog
    from .evaluation.evaluating import evaluate
    from .evaluation.quantizing import quantize
    from .integrations.hapi.callbacks import LiveCurves, MlflowCallback
    from .integrations.paddleseg.callback import PaddleSegCallback
    from .model.loading import load_model, load_weights
    from .model.ocr_pipeline import log_ocr_pipeline
    from .model.requirements import get_default_conda_env, get_default_pip_requirements
    from .model.saving import log_model, save_model
    from .training.resume import list_checkpoints, load_checkpoint
    from .training.tracker import Tracker
    from .views.history import history


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # MLflow first: Paddle 2.6.2 can crash the interpreter in the other order.
    importlib.import_module("mlflow")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
