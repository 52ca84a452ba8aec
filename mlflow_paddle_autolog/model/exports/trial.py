"""Tries an export that was made elsewhere, since no network is at hand to compare it with."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import paddle
from mlflow.exceptions import MlflowException

from ...export import jobs
from ...export.process import Export
from ...faults import Reporter
from ...options import Options
from ...serving.graphs import PREFIX, short_reason
from ...workers.process import WorkerLost
from .. import onnx_graph, paddles_export, picture_transform
from ..facts import Description, GraphFiles, NetworkFacts
from ..state import Diverged
from ..task_detection import detect_task
from .files import NoExport


def check(files: GraphFiles, known: Description, reporter: Reporter) -> None:
    """Raises `NoExport` unless Paddle opens it, and runs it on a picture if it takes those.

    Weights that are not finite raise `Diverged`, since a training keeps those.
    """
    export = Export("the export", Options.export_timeout, reporter)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, closing(export):
        try:
            prefix = Path(scratch, PREFIX)
            graph = paddles_export.take_over(files, known.kind, prefix, export).graph
            graph = replace(graph, images=picture_transform.fitted(known, graph))
            task = detect_task(NetworkFacts(known), graph)[0]
            for sample in onnx_graph.made_up_pictures(graph, task)[: not task.misfit(graph)]:
                export.call(jobs.run_graph, prefix, sample.arrays)
        except Diverged:
            raise
        except (MlflowException, WorkerLost) as error:
            raise NoExport(f"The export in {files.graph.parent} is unfit. {error}") from None
        except (ValueError, RuntimeError, OSError, LookupError, NotImplementedError) as error:
            if paddle.is_compiled_with_cuda() and "kernel" in str(error):
                return  # the trial is on the CPU
            raise NoExport(
                f"Paddle {paddle.__version__} cannot run the export in {files.graph.parent} on a "
                f"picture ({short_reason(error).rstrip('.')}). If it is from before Paddle 2.5, "
                "export it again."
            ) from None
