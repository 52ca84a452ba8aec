"""What a model's folder holds of its network. A graph that was exported elsewhere is such."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from .exporter import jobs
from .exporter.messages import Output
from .exporter.process import Export
from .runtime.manifest import PREFIX, Manifest
from .sample import Sample


@dataclass
class Contents:
    manifest: Manifest
    outputs: list[Output] = field(default_factory=list)  # empty if they are not known
    sample: Sample | None = None
    imported: Collection[str] = ()  # the packages that a pickle needs
    is_made_up: bool = False  # the sample
    config: dict[str, Any] = field(default_factory=dict)  # defaults that the network implies
    example: Any = None  # a request, if the model does not take its sample
    has_tried_onnx: bool = False

    @property
    def real_sample(self) -> Sample | None:
        return None if self.is_made_up else self.sample


class Diverged(MlflowException):
    """A training's weights are not finite, so they make no model."""

    def __init__(self, which: str) -> None:
        super().__init__(f"the training diverged, and {which} is not finite")


def from_graph_files(graph: Path, weights: Path, folder: Path, export: Export) -> Contents:
    """Take over the graph that a front end has exported."""
    shutil.copyfile(graph, folder / (PREFIX + graph.suffix))
    shutil.copyfile(weights, folder / f"{PREFIX}.pdiparams")
    found = export.call(jobs.describe_graph, folder.absolute() / PREFIX)
    if found.has_diverged:
        raise Diverged("a weight of its graph")
    return Contents(Manifest(inputs=found.inputs, activation=found.activation), found.outputs)
