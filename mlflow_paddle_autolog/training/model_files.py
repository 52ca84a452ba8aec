"""The ways in which a training's model is written into a folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..delivery.client import WriteFiles
from ..flavor import onnx_graph
from ..flavor.contents import Contents, from_graph_files
from ..flavor.exporter.process import Export
from ..flavor.model_folder import Environment
from ..flavor.network_writer import NetworkWriter
from ..flavor.saving import checked_export_onnx, checked_timeout, write_autologged, write_explicit
from ..flavor.state import Trainee
from ..flavor.usage import checked_classes
from ..gate import clean_files
from ..options import Options
from ..runs.recording import Recording

Weights = Mapping[str, np.ndarray]
AddFiles = Callable[[Path, Contents], None]


def _autologged(
    recording: Recording,
    options: Options,
    write: Callable[[Path], Contents],
    additions: Sequence[AddFiles | None],
    requirements: list[str] | None = None,
) -> WriteFiles:
    def write_all(folder: Path) -> Contents:
        contents = write(folder)
        for add_files in filter(None, additions):
            add_files(folder, contents)
        clean_files(folder)
        return contents

    return lambda folder: write_autologged(
        folder,
        write_all,
        with_signature=options.log_model_signatures,
        with_example=options.log_input_examples,
        warn=recording.reporter.warn,
        environment=Environment(
            extra_pip_requirements=requirements, model_config=options.model_config
        ),
    )


def of_graph(
    recording: Recording,
    options: Options,
    files: tuple[Path, Path],
    add_files: AddFiles | None,
    requirements: list[str] | None,
) -> WriteFiles:
    """A model around the `files` of a graph and its weights, which a front end has exported."""
    # The graph exists and is only read, so a short timeout has nothing to give up but the model.
    timeout = max(options.export_timeout, Options.export_timeout)
    export = Export("the model", timeout, recording.reporter)
    write = partial(from_graph_files, *files, export=export)
    # Last, since it is checked on pictures if the front end's files say how to read them.
    converting = Export("the model", options.export_timeout, recording.reporter)
    add_onnx = partial(onnx_graph.add, export=converting, reporter=recording.reporter)
    additions = [add_files, add_onnx if options.export_onnx else None]
    return _autologged(recording, options, write, additions, requirements)


def of_network(
    recording: Recording,
    options: Options,
    trainee: Trainee,
    weights: Weights | None,
    layer_shapes: dict[str, str],
    add_files: AddFiles | None,
) -> WriteFiles:
    """A model that is described by the batches that the network trained on."""
    writer = NetworkWriter(
        trainee.model or trainee.network,
        recording.reporter,
        options.export_timeout,
        weights=weights,
        must_predict=True,
        layer_shapes=layer_shapes,
        export_onnx=options.export_onnx,
    )
    return _autologged(recording, options, writer, [add_files])


def as_requested(
    recording: Recording,
    options: Options,
    trainee: Trainee,
    weights: Weights | None,
    layer_shapes: dict[str, str],
    settings: Mapping[str, Any],
) -> WriteFiles:
    """A model that is described by `settings`, which are the arguments of `save_model`."""
    rest = {"model_config": options.model_config, **settings}
    environment = Environment(**{f.name: rest.pop(f.name, None) for f in fields(Environment)})
    signature, example, metadata = (
        rest.pop(key, None) for key in ("signature", "input_example", "metadata")
    )
    writer = NetworkWriter(
        trainee.model or trainee.network,
        recording.reporter,
        checked_timeout(rest.pop("export_timeout", None), options),
        rest.pop("training", False),
        trainee.optimizer,
        weights,
        transform=rest.pop("transform", None),
        classes=checked_classes(rest.pop("classes", None)),
        export_onnx=checked_export_onnx(rest.pop("export_onnx", options.export_onnx)),
        options=rest,
        layer_shapes=layer_shapes,
    )
    return lambda to: write_explicit(to, writer, None, signature, example, metadata, environment)
