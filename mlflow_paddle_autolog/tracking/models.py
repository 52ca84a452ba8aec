"""Logs a trained network: its layer table and its model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..flavor.contents import Contents, NetworkWriter, write_weights
from ..flavor.samples import Sample
from ..flavor.saving import write_autologged
from ..flavor.state import Trainee
from ..flavor.summary import layer_table
from . import ranks
from .recorder import Recorder


def log_contents(
    recorder: Recorder,
    write_contents: Callable[[Path], Contents],
    step: int,
    extra_requirements: list[str] | None = None,
) -> bool:
    """Log a model that serves, or none. Returns which."""

    def write(folder: Path) -> None:
        write_autologged(
            folder,
            write_contents,
            with_signature=recorder.options.log_model_signatures,
            with_example=recorder.options.log_input_examples,
            warn=recorder.reporter.warn,
            extra_pip_requirements=extra_requirements,
        )

    with recorder.guard("the model"):
        recorder.log_model(write, step)
        return True
    return False


def _is_sharded(network: Any) -> bool:
    sharded = (getattr(parameter, "is_distributed", False) for parameter in network.parameters())
    return ranks.world_size() > 1 and (any(sharded) or "Sharded" in type(network).__name__)


def log_trained(
    recorder: Recorder,
    model: Any,
    sample: Sample | None,
    step: int,
    *,
    weights: Mapping[str, Any] | None = None,
    add_files: Callable[[Path, Contents], None] | None = None,
) -> None:
    trainee = Trainee.of(model)
    # Running a network that is split between ranks would wait for the others for ever.
    is_sharded = _is_sharded(trainee.network)
    with recorder.guard("the layer table"):
        table = layer_table(trainee.network, None if is_sharded else sample)
        recorder.log_text("model_summary.txt", table)
    if not recorder.options.log_models:
        return
    if is_sharded:
        recorder.reporter.warn("The model is not logged: its weights are split between ranks.")
        return

    def write(folder: Path) -> Contents:
        writer = NetworkWriter(model, recorder.reporter.warn, weights=weights, must_predict=True)
        contents = writer(folder)
        if add_files:
            add_files(folder, contents)
        return contents

    if not log_contents(recorder, write, step):
        with recorder.guard("the weights"):
            recorder.log_files(
                "weights", lambda to: write_weights(trainee, to / "model.pdparams", weights)
            )
