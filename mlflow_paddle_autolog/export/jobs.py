"""What the exporter does. The training process only names these functions."""

import inspect
import re
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ..internals import (
    paddle_activations,
    paddle_attention,
    paddle_call_stacks,
    paddle_core,
    paddle_graphs,
    paddle_in_place,
    paddle_static,
    paddle_tracing,
)
from ..internals.paddle_tracing import weights_streamed
from ..serving import nesting
from ..serving.engines import Arrays, named_tensors
from ..serving.graphs import (
    Graph,
    Spec,
    dtype_name,
    dynamic_mode,
    format_mode,
    graph_inputs,
    open_graph,
    short_reason,
    spec_of,
)
from ..serving.paddle_engines import PlainEngine
from ..serving.pickles import open_pickle, read_pickle
from . import checks
from .job_environment import as_in_training_process, opening
from .live import LiveNetwork, describe_outputs, first_accepted
from .messages import (
    BadCopy,
    Disagrees,
    Incomplete,
    InputRefused,
    NetworkCopy,
    NotExportable,
    Trial,
)
from .sample import Sample


def warm_up() -> None:
    paddle.set_device("cpu")
    paddle_attention.use_portable_kernels()
    with tempfile.TemporaryDirectory() as folder, paddle_tracing.leaving_nothing(Path(folder)):
        sample = Sample(["x"], [np.ones((1, 1), "float32")])
        # Nested, since Paddle prepares much when `forward` first calls another layer.
        network = paddle.nn.Sequential(paddle.nn.Linear(1, 1))
        _trace(network, sample, prefix := Path(folder, "model"), {})
        PlainEngine(open_graph(prefix)).run(sample.arrays)


def _open(copy: NetworkCopy) -> Any:
    with opening():
        return open_pickle(copy.prefix)


def try_network(copy: NetworkCopy, candidates: list[Sample], with_layer_shapes: bool) -> Trial:
    """Find the first batch that the network runs on, and what it gives for that."""
    with as_in_training_process(copy) as circumstances:
        paddle_attention.replaced.clear()
        live = first_accepted(_open(copy), candidates)
        behaviours = live.behaviours()
        by_row, activation = checks.is_by_row(live), live.activation()
        shapes = live.layer_shapes() if with_layer_shapes else {}
        kernel = min(paddle_attention.replaced, default=None)
        changed = sorted(circumstances.changed_names)
        modules = circumstances.users_modules()
        return Trial(behaviours, shapes, kernel, changed, modules, activation, by_row)


def _save(source: Any, prefix: Path, options: Mapping[str, Any]) -> None:
    if isinstance(source, paddle.nn.Layer):
        paddle_core.recompute_normalized_weights(source)
    with (
        weights_streamed(),
        paddle_tracing.empty_tables(),
        paddle_tracing.without_layer_labels(),
        paddle_tracing.super_left_alone(),
    ):
        paddle.jit.save(source, str(prefix), **options)
    for graph in prefix.parent.glob(f"{prefix.name}*.pdmodel"):
        paddle_call_stacks.remove_from(graph)


class _TakingTensors(paddle.nn.Layer):
    """For a network that takes lists or dictionaries. Its graph gets their tensors in order."""

    def __init__(self, network: Any, sample: Sample) -> None:
        super().__init__()
        self.network, self.by_keyword, paths = network, sample.by_keyword, sample.paths or []
        self.nested = paddle.jit.not_to_static(lambda tensors: nesting.nested(paths, tensors))
        self.flat = paddle.jit.not_to_static(lambda out: [each for _, each in named_tensors(out)])
        self.eval()

    def forward(self, tensors: list[Any]) -> Any:
        given = self.nested(tensors)
        return self.flat(
            self.network(**given) if self.by_keyword else self.network(*given.values())
        )


def _trace(network: Any, sample: Sample, prefix: Path, options: Mapping[str, Any]) -> None:
    named = {spec["name"]: input_spec(spec) for spec in sample.specs()}
    declared = list(named.values())
    if sample.paths:
        network, declared = _TakingTensors(network, sample), [declared]
    elif sample.by_keyword:
        # Paddle takes inputs by position, so the arguments between them get their defaults.
        parameters = inspect.signature(network.forward).parameters
        taken = list(parameters)[: max(map(list(parameters).index, named)) + 1]
        declared = [named.get(name, parameters[name].default) for name in taken]
    _save(network, prefix, {**options, "input_spec": declared})


def input_spec(spec: Mapping[str, Any]) -> Any:
    return paddle.static.InputSpec(spec["shape"], spec["dtype"], spec["name"])


def _copy_to_trace(copy: NetworkCopy, live: LiveNetwork) -> Any:
    """Tracing rewrites a network. It gets the live one's weights, which `forward` may constrain."""
    network, current = _open(copy), dict(live.network.named_parameters())
    for name, parameter in network.named_parameters():
        paddle_core.share_values(parameter, current.get(name, parameter))
    return network


def export_checked(copy: NetworkCopy, sample: Sample, options: Mapping[str, Any]) -> None:
    """Write the network's graph, or raise `NotExportable`."""
    with as_in_training_process(copy):
        try:
            live = LiveNetwork(_open(copy), sample)
            with paddle_in_place.dropped_in_trace() as dropped:
                _trace(_copy_to_trace(copy, live), sample, copy.prefix, options)
            if dropped:
                checks.rule_out_side_effects(live, dropped)
            checks.compare(PlainEngine(open_graph(copy.prefix)).run, live, "same")
        except Exception as error:
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            raise NotExportable(short_reason(error)) from None


def check_stored(copy: NetworkCopy, stored: Path, sample: Sample) -> None:
    """Raise `Incomplete` or `BadCopy`, unless the pruned pickle answers as the whole copy does.

    It raises `InputRefused` if that copy does not run either.
    """
    with as_in_training_process(copy):
        try:
            live = LiveNetwork(_open(copy), sample)
        except MemoryError:
            raise
        except Exception as error:
            raise InputRefused(short_reason(error)) from None
        try:
            with dynamic_mode():
                network = read_pickle(copy.prefix, stored)
            network.eval()
            checks.compare(
                PlainEngine(network, sample.specs(), sample.by_keyword).run, live, "same"
            )
        except MemoryError:
            raise
        except Exception as error:
            if named := re.search(r"<left out: (.+?)>(?![.\w]\w)", str(error)):
                raise Incomplete(named[1]) from None
            reason = "it answers otherwise" if isinstance(error, Disagrees) else short_reason(error)
            raise BadCopy(f"it fails without what its code does not name ({reason})") from None


def export_as_it_is(copy: NetworkCopy) -> None:
    """Leave the export to Paddle. The copy's arguments are static functions and its options."""
    with as_in_training_process(copy) as circumstances:
        declarations, options = circumstances.arguments
        with opening():
            source = read_pickle(copy.prefix)
        is_loaded = paddle_graphs.is_loaded_graph(source)
        if isinstance(source, paddle.nn.Layer):
            source.eval()
            for name, declaration in declarations.items():
                vars(source)[name] = declaration.applied_to(getattr(source, name))
        elif declarations:
            source = declarations["forward"].applied_to(source)
        if positions := options.get("output_spec"):
            function = getattr(source, "forward", source)
            spec = options.get("input_spec")
            options["output_spec"] = paddle_static.output_spec_at(function, positions, spec)
        # Paddle 3 can write one of Paddle 2's graphs again only in that format.
        with format_mode(paddle_graphs.graph_suffix(source)) if is_loaded else nullcontext():
            _save(source, copy.prefix, options)


def describe_graph(prefix: Path) -> tuple[Graph, bool]:
    """What a graph says of itself, and whether it has diverged. No input for it is known."""
    layer = open_graph(prefix)
    outputs = [
        spec_of(f"output_{at}", each.shape, dtype_name(each.dtype).replace("bfloat16", "float32"))
        for at, each in enumerate(paddle_graphs.graph_outputs(layer))
    ]
    arrays = (paddle_core.to_numpy(weight) for weight in layer.parameters())
    has_diverged = any(paddle_core.has_diverged(array, is_frozen=True) for array in arrays)
    activation = paddle_activations.of_graph(layer)
    return Graph("graph", graph_inputs(layer), outputs, activation=activation), has_diverged


def run_graph(prefix: Path, arrays: Arrays) -> list[Spec]:
    with paddle_tracing.leaving_nothing(prefix.parent):
        named = PlainEngine(open_graph(prefix)).run_named(arrays)
    return describe_outputs([name for name, _ in named], [array for _, array in named], None)
