"""What ERNIE's propeller knows and does not tell its hooks."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..patching import Patch


def exporters_of(hook: object, learner: object) -> list[Any] | None:
    """None unless this is the hook in which `train_and_eval` evaluates for this learner."""
    if type(hook).__name__ != "_EvalHookOnTrainLoop":
        return None
    held = inspect.getclosurevars(vars(type(hook))["after_run"]).nonlocals
    # propeller's default argument also keeps the hooks of earlier trainings.
    if held["est"] is not learner:
        return None
    return [exporter for exporter in held["exporters"] if hasattr(exporter, "_export_dir")]


def export_folder(exporter: Any) -> Path:
    return Path(exporter._export_dir)


def last_export(exporter: object) -> object:
    """Another object after each time that the exporter has saved."""
    return getattr(exporter, "_best", None)


def on_build(learner: object, hear: Callable[[Any], None]) -> Patch:
    """Pass on what the learner builds for training: its program, model spec and summaries."""

    def build(original: Callable[..., Any], dataset: object) -> Any:
        hear(built := original(dataset))
        return built

    return Patch(learner, "_build_for_train", build)
