"""The table of a network's layers. `Model.summary` prints, draws random numbers, and can raise."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..export import jobs
from ..export.copying import copies
from ..export.messages import BadCopy, InputRefused
from ..export.process import Export
from ..export.sample import Sample
from ..faults import Reporter
from ..upstream import paddle_core
from ..workers.process import WorkerLost
from . import example_batches
from .state import TrainState

# Where no model is logged, a larger network is not worth copying for its shapes alone.
MOST_PARAMS_TO_RUN = 250_000_000


def _count(parameters: list[Any]) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters)


def parameter_counts(network: Any) -> dict[str, int]:
    parameters = network.parameters()
    return {
        "total_params": _count(parameters),
        "trainable_params": _count([p for p in parameters if not p.stop_gradient]),
    }


def layer_shapes(network: Any, batch: Sample, timeout: float, reporter: Reporter) -> dict[str, str]:
    """Run a copy of the network on the batch that it trained on, where no export does so."""
    if _count(network.parameters()) > MOST_PARAMS_TO_RUN:
        return {}
    candidates = list(example_batches.candidates(network, batch, None, None, are_declared=False))
    with tempfile.TemporaryDirectory(prefix="mlflow-paddle-") as folder:
        TrainState(network).write_weights(
            (prefix := Path(folder, "model")).with_suffix(".pdparams")
        )
        copy = copies.write_pickle(network, network, prefix, widen=copies.can_widen(network))
        try:
            export = Export("the layer table", timeout, reporter)
            return export.call(jobs.try_network, copy, candidates, [], True).layer_shapes
        except WorkerLost as error:
            reporter.warn(f"The layer table has no output shapes: {error}.")
        except (BadCopy, InputRefused):
            pass  # without shapes the table is still worth having
    return {}


def layer_table(network: Any, shapes: Mapping[str, str]) -> str:
    """`shapes` are those of the layers' outputs, by name, as far as they are known."""
    rows = [("Layer (type)", "Output Shape", "Param #")]
    for name, layer in network.named_sublayers(include_self=True):
        own = paddle_core.own_parameters(layer)
        if own or not list(layer.children()):
            label = f"{name or 'network'} ({type(layer).__name__})"
            rows.append((label, shapes.get(name, "-"), f"{_count(own):,}"))
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    lines = [f"{a:<{first}}   {b:<{second}}   {c:>{third}}" for a, b, c in rows]
    rule = "-" * len(lines[0])
    total, trainable = parameter_counts(network).values()
    totals = [
        f"Total params: {total:,}",
        f"Trainable params: {trainable:,}",
        f"Non-trainable params: {total - trainable:,}",
    ]
    return "\n".join([type(network).__name__, rule, lines[0], rule, *lines[1:], rule, *totals, ""])
