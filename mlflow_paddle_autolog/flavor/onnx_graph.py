"""Adds an ONNX graph to a model that has a Paddle graph, or says why it cannot."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from mlflow.exceptions import MlflowException

from ..faults import Reporter
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from . import requirements, samples
from .contents import Contents
from .exporter import onnx_jobs
from .exporter.messages import SCRATCH, Disagrees, NetworkCopy, NotExportable
from .exporter.onnx_jobs import Conversion
from .exporter.process import Export
from .runtime import decoders, images, inputs
from .runtime.config import checked_config
from .runtime.errors import EngineError
from .runtime.graphs import short_reason
from .runtime.manifest import PREFIX, Manifest
from .sample import Sample

FILE = f"{PREFIX}.onnx"
_PICTURE_SIZES = ((256, 320), (416, 224))
_COMPLAINT = re.compile(r"\[OP: (?:pd_op\.)?(\w+)\] ([^\n]*?)\.?\n")
_LEFT_OUT = re.compile(r"'p2o\.pd_op\.(\w+)[.\d_]*' is not a graph input")
_ERROR = re.compile(r"\[ERROR\](?:\[Paddle2ONNX\])?\s+(.*?)\.?(?:\x1b|\n)")


def _made_up_pictures(manifest: Manifest) -> list[Sample]:
    """Coloured squares with noise, through the model's own transform."""
    generator, found = np.random.default_rng(0), []
    for height, width in _PICTURE_SIZES if "steps" in (manifest.images or {}) else ():
        squares = generator.integers(0, 200, (height // 32, width // 32, 3))
        pixels = squares.repeat(32, 0).repeat(32, 1) + generator.integers(0, 56, (height, width, 3))
        with suppress(MlflowException):  # a model that does not resize takes one size only
            [(array, trails)] = images.in_batches([np.uint8(pixels)], manifest, checked_config({}))
            array = inputs.conform(array, manifest.picture_input)
            arrays = decoders.inputs_for(array, trails, manifest)
            found.append(samples.fitting(manifest.inputs, arrays))
    return found


def _output_names(contents: Contents) -> list[str]:
    names = [output.name for output in contents.outputs]
    every_name = [*names, *(spec["name"] for spec in contents.manifest.inputs)]
    are_distinct = len(set(every_name)) == len(every_name)
    return names if are_distinct else [f"result_{place}" for place in range(len(names))]


def _convert(conversion: Conversion, contents: Contents, export: Export) -> None:
    unknown = export.call(onnx_jobs.prepare, conversion)
    try:
        export.call(onnx_jobs.convert, conversion, _output_names(contents))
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


def _check(
    conversion: Conversion, contents: Contents, export: Export, copy: NetworkCopy | None
) -> None:
    manifest, given = contents.manifest, [contents.sample] if contents.sample else []
    try:
        if copy:
            export.call(onnx_jobs.check_against_network, conversion, copy, contents.sample)
        elif (pictures := _made_up_pictures(manifest)) and decoders.finds_objects(manifest):
            export.call(onnx_jobs.check_detector, conversion, pictures)
        else:
            candidates = given + pictures + samples.made_up(manifest.inputs)
            export.call(onnx_jobs.check_against_graph, conversion, candidates)
    except Disagrees as error:
        culprit = None
        with suppress(WorkerLost, EngineError, RuntimeError, ValueError, MlflowException):
            culprit = export.call(onnx_jobs.first_wrong_operator, conversion, error.sample)
        where = f"paddle2onnx gets the operator `{culprit}` wrong, so that " if culprit else ""
        raise NotExportable(f"{where}{error}".replace("its graph", "its ONNX graph")) from None


def add(
    folder: Path,
    contents: Contents,
    export: Export,
    reporter: Reporter,
    copy: NetworkCopy | None = None,
) -> None:
    """It is checked against `copy` if there is one, and otherwise against the Paddle graph."""
    folder, contents.has_tried_onnx = folder.absolute(), True
    conversion = Conversion(folder / PREFIX, folder / FILE, folder / SCRATCH)
    try:
        if contents.manifest.kind != "graph":
            raise NotExportable("it has no Paddle graph to convert")
        conversion.scratch.mkdir(exist_ok=True)
        _convert(conversion, contents, export)
        _check(conversion, contents, export, copy)
        contents.manifest.onnx = FILE
        if requirements.has_gpu_only_for_paddle():
            reporter.inform(
                "The model requires onnxruntime, and so predicts on the CPU. For a GPU, install "
                "onnxruntime-gpu in its place."
            )
    except Exception as error:
        if is_interruption(error):
            raise
        reason = str(error) if isinstance(error, NotExportable) else short_reason(error)
        if found := _LEFT_OUT.search(reason):
            reason = f"paddle2onnx leaves out the operator `{found[1]}`"
        reporter.warn(
            f"The model is saved without an ONNX graph, and so needs Paddle: {reason.rstrip('.')}."
        )
        for path in folder.glob(f"{FILE}*"):
            path.unlink()
    finally:
        shutil.rmtree(conversion.scratch, ignore_errors=True)
