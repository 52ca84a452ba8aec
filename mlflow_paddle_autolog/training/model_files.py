"""The ways in which a training's model is written into a folder."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ..delivery.client import WriteFiles
from ..flavor.contents import Contents, NetworkWriter
from ..flavor.model_folder import Environment
from ..flavor.samples import Sample
from ..flavor.saving import write_autologged, write_explicit
from ..flavor.state import Trainee
from ..flavor.summary import layer_table
from ..options import Options
from ..runs.recording import Recording

Weights = Mapping[str, np.ndarray]
WriteContents = Callable[[Path], Contents]
AddFiles = Callable[[Path, Contents], None]


def log_layer_table(recording: Recording, trainee: Trainee, sample: Sample | None) -> None:
    with recording.reporter.guard("the layer table"):
        recording.log_text("model_summary.txt", layer_table(trainee.network, sample))


def of_contents(
    recording: Recording, options: Options, write: WriteContents, requirements: list[str] | None
) -> WriteFiles:
    """A model that serves, around what `write` puts into its folder."""
    return lambda folder: write_autologged(
        folder,
        write,
        with_signature=options.log_model_signatures,
        with_example=options.log_input_examples,
        warn=recording.reporter.warn,
        extra_pip_requirements=requirements,
    )


def of_network(
    recording: Recording,
    options: Options,
    trainee: Trainee,
    weights: Weights | None,
    add_files: AddFiles | None,
) -> WriteFiles:
    """A model that is described by the batches that the network trained on."""

    def write(folder: Path) -> Contents:
        source, warn = trainee.model or trainee.network, recording.reporter.warn
        contents = NetworkWriter(source, warn, weights=weights, must_predict=True)(folder)
        if add_files:
            add_files(folder, contents)
        return contents

    return of_contents(recording, options, write, None)


def as_requested(
    recording: Recording, trainee: Trainee, weights: Weights | None, settings: Mapping[str, Any]
) -> WriteFiles:
    """A model that is described by `settings`, which are the arguments of `save_model`."""
    rest = dict(settings)
    environment = Environment(**{f.name: rest.pop(f.name, None) for f in fields(Environment)})
    signature, example, metadata = (
        rest.pop(key, None) for key in ("signature", "input_example", "metadata")
    )
    writer = NetworkWriter(
        trainee.model or trainee.network,
        recording.reporter.warn,
        rest.pop("training", False),
        trainee.optimizer,
        weights,
        options=rest,
    )

    def write(folder: Path) -> None:
        contents = write_explicit(folder, writer, None, signature, example, metadata, environment)
        log_layer_table(recording, trainee, contents.sample)

    return write
