"""`log_ocr_pipeline`, which makes a page reader of models that are logged already."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelInput
from mlflow.models import Model

from ..credentials import mask_credentials
from ..faults import Reporter
from ..options import Options, options_in_force
from ..serving import tasks
from ..serving.errors import refuse
from ..serving.graphs import graph_file
from ..serving.spec import ModelSpec, read_spec, require_trust
from ..serving.tasks.pages import ORIENTATION, RECOGNIZER, Pages
from ..serving.tasks.text_lines import TextLines
from ..serving.tasks.text_regions import RESIZING, TextRegions, check_sides
from ..upstream import mlflow_models
from .downloads import fetched
from .facts import Description, GraphFiles, NetworkFacts
from .network_writer import Source
from .save_options import SaveOptions
from .saving import log_written

_DETECTOR = "detector"
_WANTED = {
    _DETECTOR: ("a text detector", [TextRegions.name]),
    RECOGNIZER: ("a text recogniser", [TextLines.name]),
    ORIENTATION: ("a classifier with two classes", ["multiclass"]),
}


@dataclass(frozen=True)
class _Part:
    uri: str  # which names a version, and not an alias
    model_id: str | None
    folder: Path
    spec: ModelSpec

    def source(self, task: Any = None, defaults: Mapping[str, Any] | None = None) -> Source:
        graph, prefix = self.spec.graph, self.folder / self.spec.graph.pickled_model
        onnx = self.folder / graph.onnx if graph.onnx else None
        files = GraphFiles(graph_file(prefix) or prefix, prefix.with_suffix(".pdiparams"), onnx)
        known = Description(task=task or self.spec.task, graph=graph, defaults=defaults or {})
        return Source(files, NetworkFacts(known))


def _fault(role: str, spec: ModelSpec) -> str | None:
    if spec.task.name not in _WANTED[role][1]:
        return f"its task is {spec.task.name}"
    if not spec.graph.takes_pictures:
        return "it takes only tensors"
    if spec.graph.kind == "onnx":
        return "it is quantised. Join the float models, and quantise the reader"
    if spec.graph.kind != "graph":
        return "it has no exported graph"
    shape = spec.graph.scores["shape"] or [-1, 2]
    is_two_scores = shape[1:] == [2] and "int" not in str(spec.graph.scores["dtype"])
    return f"it gives {shape}" if role == ORIENTATION and not is_two_scores else None


def _part(role: str, given: Any, downloads: ExitStack) -> _Part:
    uri = mlflow_models.with_version(str(getattr(given, "model_uri", given)))
    folder = downloads.enter_context(fetched(uri, None)).folder
    uri, spec = mask_credentials(uri), read_spec(folder)
    if fault := _fault(role, spec):
        raise refuse(f"`{role}` takes {_WANTED[role][0]}. {uri} is none, because {fault}.")
    return _Part(uri, Model.load(str(folder)).model_id, folder, spec)


def _upside_down(part: _Part | None) -> int:
    """PaddleOCR names that class 180, and PaddleX 180_degree. Both have it second."""
    names = part and part.spec.graph.classes
    return 0 if names and "180" in str(names[0]) else 1


def log_ocr_pipeline(
    detector: str,
    recognizer: str,
    *,
    orientation: str | None = None,
    name: str = "model",
    registered_model_name: str | None = None,
    model_config: Any = None,
    export_onnx: bool = False,
) -> Any:
    """Log one model that reads pictures, PDFs and TIFFs, and return its `ModelInfo`.

        info = mlflow.paddle.log_ocr_pipeline("models:/finder@champion", "models:/lines/3")

    The model has copies of its parts, and records which versions they are.

    Args:
        detector: The URI of a text detector.
        recognizer: The URI of a text recogniser.
        orientation: The URI of a classifier that tells whether a line is upside down.
        name: The name of the logged model.
        registered_model_name: Also register it under this name.
        model_config: Defaults for predicting, such as `limit_side_len` and `max_pages`.
        export_onnx: Convert each part that has no ONNX graph yet, so that the model serves without
            Paddle. A part that has one keeps it in any case.
    """
    require_trust()
    in_force = options_in_force() or Options()
    options = SaveOptions.asked(
        {"model_config": model_config, "export_onnx": export_onnx}, in_force
    )
    if options.model_config.get("task", "auto") != "auto":
        raise refuse("A page reader has no other `task`. Leave that out of model_config.")
    uris = {_DETECTOR: detector, RECOGNIZER: recognizer}
    uris |= {} if orientation is None else {ORIENTATION: orientation}
    with ExitStack() as downloads:
        parts = {role: _part(role, uri, downloads) for role, uri in uris.items()}
        made_from = {role: {"uri": p.uri, "model_id": p.model_id} for role, p in parts.items()}
        first, second = parts[_DETECTOR].spec, parts[RECOGNIZER].spec
        assert isinstance(first.task, TextRegions) and isinstance(second.task, TextLines)
        task = Pages(first.task, second.task, _upside_down(parts.get(ORIENTATION)))
        defaults = {key: first.defaults.get(key) for key in ("threshold", *RESIZING)}
        given = {key: value for key, value in defaults.items() if value is not None}
        check_sides(tasks.checked_config(given | options.model_config))
        source = parts[_DETECTOR].source(task, defaults | {"threads": "auto"})
        others = {role: part.source() for role, part in parts.items() if role != _DETECTOR}
        info = log_written(
            *(source, replace(options, metadata={"made_from": made_from})),
            *(Reporter(in_force.silent), others),
            name=name,
            registered_model_name=registered_model_name,
            tags={f"paddle.{role}": part.uri for role, part in parts.items()},
        )
    for part in parts.values() if mlflow.active_run() else ():
        if part.model_id:
            mlflow.log_input(model=LoggedModelInput(part.model_id))
    return info
