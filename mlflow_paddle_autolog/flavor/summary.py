"""The table of a network's layers. `Model.summary` prints, draws random numbers, and can raise."""

import math
from contextlib import suppress
from typing import Any

from ..internals import paddle_core
from .isolation import undisturbed
from .runtime.engines import PlainEngine, named_tensors
from .runtime.graphs import dynamic_mode
from .samples import Sample
from .twin import make_twin


def _count(parameters: list[Any]) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters)


def parameter_counts(network: Any) -> dict[str, int]:
    parameters = network.parameters()
    return {
        "total_params": _count(parameters),
        "trainable_params": _count([p for p in parameters if not p.stop_gradient]),
    }


def _output_shapes(network: Any, sample: Sample) -> dict[str, str]:
    shapes: dict[str, str] = {}

    def noting(name: str) -> Any:
        def note(layer: Any, inputs: Any, output: Any) -> None:
            found = ", ".join(str(list(tensor.shape)) for _, tensor in named_tensors(output))
            shapes.setdefault(name, found)

        return note

    # Without shapes the table is still worth having.
    with undisturbed(network), dynamic_mode(), suppress(Exception):
        twin = make_twin(network)
        for name, layer in twin.named_sublayers(include_self=True):
            layer.register_forward_post_hook(noting(name))
        PlainEngine(twin, sample.keywords).run(sample.with_rows(1).arrays)
    return shapes


def layer_table(network: Any, sample: Sample | None) -> str:
    shapes = _output_shapes(network, sample) if sample else {}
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
