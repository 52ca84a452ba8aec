"""Adds an ONNX graph to a model that has a Paddle graph, or says why it cannot."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from mlflow.exceptions import MlflowException

from ..export import onnx_jobs
from ..export.messages import SCRATCH, Disagrees, NotExportable
from ..export.onnx_jobs import Conversion
from ..export.process import Export
from ..export.sample import Sample
from ..faults import Reporter
from ..serving import tasks
from ..serving.errors import EngineError
from ..serving.graphs import PREFIX, Graph, short_reason
from ..serving.tasks.base import Task
from ..serving.tasks.boxes import Boxes
from ..serving.tasks.tensors import Tensors
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from . import example_batches, requirements
from .facts import GraphFiles
from .paddles_export import ExportResult

FILE = f"{PREFIX}.onnx"
_PICTURE_SIZES = ((256, 320), (416, 224))
_COMPLAINT = re.compile(r"\[OP: (?:pd_op\.)?(\w+)\] ([^\n]*?)\.?\n")
_LEFT_OUT = re.compile(r"'p2o\.pd_op\.(\w+)[.\d_]*' is not a graph input")
_ERROR = re.compile(r"\[ERROR\](?:\[Paddle2ONNX\])?\s+(.*?)\.?(?:\x1b|\n)")


def made_up_pictures(graph: Graph, task: Task) -> list[Sample]:
    """Coloured squares with noise, through the model's own transform."""
    generator, found = np.random.default_rng(0), []
    reader, config = task if isinstance(task, Tensors) else Tensors(), tasks.checked_config({})
    for height, width in _PICTURE_SIZES if graph.takes_pictures else ():
        squares = generator.integers(0, 200, (height // 32, width // 32, 3))
        pixels = squares.repeat(32, 0).repeat(32, 1) + generator.integers(0, 56, (height, width, 3))
        with suppress(MlflowException):  # a model that does not resize takes one size only
            _, [(arrays, _)] = reader.preprocess([np.uint8(pixels)], graph, config)
            found.append(example_batches.fitting(graph.inputs, arrays))
    return found


def _output_names(graph: Graph) -> list[str]:
    names = [spec["name"] for spec in graph.outputs]
    every_name = [*names, *graph.input_names]
    are_distinct = len(set(every_name)) == len(every_name)
    return names if are_distinct else [f"result_{place}" for place in range(len(names))]


def _convert(conversion: Conversion, graph: Graph, export: Export) -> None:
    unknown = export.call(onnx_jobs.prepare, conversion)
    try:
        export.call(onnx_jobs.convert, conversion, _output_names(graph))
    except (WorkerLost, RuntimeError):
        log = conversion.log.read_text("utf-8", "replace") if conversion.log.exists() else ""
        if unknown and "unsupported operators" in log:
            names = ", ".join(f"`{name}`" for name in unknown)
            raise NotExportable(f"paddle2onnx cannot convert the operator {names}") from None
        if found := _COMPLAINT.search(log):
            raise NotExportable(
                f"paddle2onnx refuses the operator `{found[1]}`: {found[2]}"
            ) from None
        if found := _ERROR.search(log):
            raise NotExportable(f"paddle2onnx fails: {found[1][:300]}") from None
        raise


def _check(conversion: Conversion, result: ExportResult, task: Task, export: Export) -> None:
    graph, given = result.graph, [result.sample] if result.sample else []
    try:
        if copy := result.checked_copy:
            export.call(onnx_jobs.check_against_network, conversion, copy, result.sample)
        elif (pictures := made_up_pictures(graph, task)) and isinstance(task, Boxes):
            export.call(onnx_jobs.check_detector, conversion, pictures)
        else:
            candidates = given + pictures + example_batches.made_up(graph.inputs)
            export.call(onnx_jobs.check_against_graph, conversion, candidates)
    except Disagrees as error:
        culprit = None
        with suppress(WorkerLost, EngineError, RuntimeError, ValueError, MlflowException):
            culprit = export.call(onnx_jobs.first_wrong_operator, conversion, error.sample)
        where = f"paddle2onnx gets the operator `{culprit}` wrong, so that " if culprit else ""
        raise NotExportable(f"{where}{error}".replace("its graph", "its ONNX graph")) from None


def take_over(source: object, folder: Path) -> bool:
    """Whether the source came with an ONNX graph."""
    if not (isinstance(source, GraphFiles) and source.onnx):
        return False
    for path in source.onnx.parent.glob(f"{FILE}*"):
        shutil.copyfile(path, folder / path.name)
    return True


def convert(folder: Path, result: ExportResult, task: Task, export: Export) -> str | None:
    """Returns why it could not. It is checked against the traced copy, or else Paddle's graph."""
    conversion = Conversion(folder / PREFIX, folder / FILE, folder / SCRATCH)
    try:
        if result.graph.kind != "graph":
            raise NotExportable("it has no Paddle graph to convert")
        conversion.scratch.mkdir(exist_ok=True)
        _convert(conversion, result.graph, export)
        _check(conversion, result, task, export)
    except Exception as error:
        if is_interruption(error):
            raise
        reason = str(error) if isinstance(error, NotExportable) else short_reason(error)
        if found := _LEFT_OUT.search(reason):
            reason = f"paddle2onnx leaves out the operator `{found[1]}`"
        for path in folder.glob(f"{FILE}*"):
            path.unlink()
        return reason.rstrip(".")
    finally:
        shutil.rmtree(conversion.scratch, ignore_errors=True)
    return None


def add(folder: Path, result: ExportResult, task: Task, export: Export, reporter: Reporter) -> bool:
    if reason := convert(folder, result, task, export):
        reporter.warn(f"The model is saved without an ONNX graph, and so needs Paddle: {reason}.")
    elif requirements.has_gpu_only_for_paddle():
        reporter.inform(
            "The model requires onnxruntime, and so predicts on the CPU. For a GPU, install "
            "onnxruntime-gpu in its place."
        )
    return not reason
