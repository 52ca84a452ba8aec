"""What the exporter does with a copy, and a forked child with the live network."""

import inspect
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle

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
from ..signals.limits import OutOfTime, cpu_time_limit
from ..upstream import (
    paddle_autograd,
    paddle_core,
    paddle_graphs,
    paddle_operators,
    paddle_static,
    paddle_tracing,
)
from ..upstream.paddle_static import Declaration
from ..upstream.paddle_tracing import weights_streamed
from . import checks
from .answers import Answers, EvaluationSample, draws_of
from .job_environment import as_in_training_process, opening
from .messages import (
    SCRATCH,
    BadCopy,
    Disagrees,
    Incomplete,
    InputRefused,
    NetworkCopy,
    NotExportable,
    Trial,
)
from .sample import Sample
from .tried import TriedNetwork, describe_outputs, first_accepted


def warm_up() -> None:
    paddle.set_device("cpu")
    paddle_operators.use_portable_kernels()
    with tempfile.TemporaryDirectory() as folder, paddle_tracing.leaving_nothing(Path(folder)):
        sample = Sample(["x"], [np.ones((1, 1), "float32")])
        # Nested, since Paddle prepares much when `forward` first calls another layer.
        network = paddle.nn.Sequential(paddle.nn.Linear(1, 1))
        _trace(network, sample, prefix := Path(folder, "model"), {})
        PlainEngine(open_graph(prefix)).run(sample.arrays)


def _open(copy: NetworkCopy) -> Any:
    with opening():
        return open_pickle(copy.prefix)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputRefused(short_reason(error)) from None


def trial_of(
    network: Any,
    candidates: list[Sample],
    evaluations: list[EvaluationSample],
    with_layer_shapes: bool,
) -> Trial:
    """Find the first batch that the network runs on, and what it gives for that."""
    paddle_operators.replaced.clear()
    tried = first_accepted(network, candidates)
    answers, repeats = tried.answers(), any(map(tried.repeats, evaluations))
    behaviours = tried.behaviours()
    by_row, activation = checks.is_by_row(tried), tried.activation()
    shapes = tried.layer_shapes() if with_layer_shapes else {}
    kernel = min(paddle_operators.replaced, default=None)
    return Trial(behaviours, shapes, kernel, activation, by_row, answers, repeats)


def try_network(copy: NetworkCopy, *arguments: Any) -> Trial:
    """As `trial_of`."""
    with as_in_training_process(copy) as circumstances:
        trial = trial_of(_open(copy), *arguments)
        return replace(trial, imported_modules=circumstances.users_modules())


def answers_of_copy(copy: NetworkCopy, sample: Sample, count: int) -> list[Arrays]:
    with as_in_training_process(copy):
        engine = PlainEngine(_open(copy), sample.specs(), sample.by_keyword)
        with _refusing():
            return draws_of(partial(engine.run, sample.arrays), count)


def _save(source: Any, prefix: Path, options: Mapping[str, Any]) -> None:
    if isinstance(source, paddle.nn.Layer):
        paddle_core.recompute_normalized_weights(source)
    with (
        weights_streamed(),
        paddle_tracing.empty_tables(),
        paddle_tracing.without_layer_labels(),
        paddle_tracing.super_left_alone(),
        paddle_tracing.without_endless_loops(),
        paddle_operators.embeddings_guarded(),
    ):
        paddle.jit.save(source, str(prefix), **options)
    for graph in prefix.parent.glob(f"{prefix.name}*.pdmodel"):
        paddle_tracing.remove_call_stacks(graph)


class _TakingTensors(paddle.nn.Layer):
    """For a network that takes lists or dictionaries. Its graph gets their tensors in order."""

    def __init__(self, network: Any, sample: Sample) -> None:
        super().__init__()
        self.network, self.by_keyword, paths = (
            network,
            sample.by_keyword,
            nesting.paths_in(sample.specs()),
        )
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
    parameters = inspect.signature(network.forward).parameters if sample.by_keyword else named
    if sample.paths or not named.keys() <= parameters.keys():  # `**kwargs` takes the others
        network, declared = _TakingTensors(network, sample), [declared]
    elif sample.by_keyword:
        # Paddle takes inputs by position, so the arguments between them get their defaults.
        taken = list(parameters)[: max(map(list(parameters).index, named)) + 1]
        declared = [named.get(name, parameters[name].default) for name in taken]
    _save(network, prefix, {**options, "input_spec": declared})


def input_spec(spec: Mapping[str, Any]) -> Any:
    return paddle.static.InputSpec(spec["shape"], spec["dtype"], spec["name"])


def _copy_to_trace(copy: NetworkCopy, tried: TriedNetwork) -> Any:
    """Tracing rewrites a network. It gets the tried one's weights, which `forward` may clip."""
    network, current = _open(copy), dict(tried.network.named_parameters())
    for name, parameter in network.named_parameters():
        paddle_core.share_values(parameter, current.get(name, parameter))
    return network


@contextmanager
def _exporting() -> Iterator[None]:
    try:
        yield
    except OutOfTime:
        raise NotExportable("tracing it does not end") from None
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        raise NotExportable(short_reason(error)) from None


def _trace_watched(
    network: Any, tried: TriedNetwork, prefix: Path, options: Mapping[str, Any]
) -> set[str]:
    """Returns the in-place operations that the graph does not have as such."""
    with cpu_time_limit(tried.seconds_to_trace), paddle_operators.in_place_dropped() as dropped:
        _trace(network, tried.sample, prefix, options)
    return dropped


def _check_graph(tried: TriedNetwork, prefix: Path, dropped: set[str]) -> None:
    if dropped:
        checks.rule_out_side_effects(tried, dropped)
    checks.compare(PlainEngine(open_graph(prefix)).run, tried, "same")


def export_checked(copy: NetworkCopy, sample: Sample, options: Mapping[str, Any]) -> None:
    """Write the copy's graph, or raise `NotExportable`."""
    with as_in_training_process(copy), _exporting():
        tried = TriedNetwork(_open(copy), sample)
        dropped = _trace_watched(_copy_to_trace(copy, tried), tried, copy.prefix, options)
        _check_graph(tried, copy.prefix, dropped)


def trace_live(network: Any, prefix: Path, sample: Sample, options: Mapping[str, Any]) -> set[str]:
    """The first half of `export_checked`, for a forked child, whose network it spoils."""
    with paddle_tracing.converting_into(prefix.parent / SCRATCH), _exporting():
        return _trace_watched(network, TriedNetwork(network, sample), prefix, options)


def check_live(network: Any, prefix: Path, sample: Sample, dropped: set[str]) -> None:
    """The second half, for another child."""
    with _exporting():
        _check_graph(TriedNetwork(network, sample), prefix, dropped)


def check_stored(copy: NetworkCopy, stored: Path, sample: Sample) -> None:
    """Raise `Incomplete` or `BadCopy`, unless the pruned pickle answers as the whole copy does.

    It raises `InputRefused` if that copy does not run either.
    """
    with as_in_training_process(copy):
        with _refusing():
            tried = TriedNetwork(_open(copy), sample)
        try:
            with dynamic_mode():
                network = read_pickle(copy.prefix, stored)
            network.eval()
            checks.compare(
                PlainEngine(network, sample.specs(), sample.by_keyword).run, tried, "same"
            )
        except MemoryError:
            raise
        except Exception as error:
            if named := re.search(r"<left out: (.+?)>(?![.\w]\w)", str(error)):
                raise Incomplete(named[1]) from None
            reason = "it answers otherwise" if isinstance(error, Disagrees) else short_reason(error)
            raise BadCopy(f"it fails without what its code does not name ({reason})") from None


def save_as_it_is(
    source: Any, prefix: Path, declarations: Mapping[str, Declaration], options: dict[str, Any]
) -> None:
    """Leave the export to Paddle. `declarations` are those of the source's static functions."""
    is_loaded = paddle_graphs.is_loaded_graph(source)
    if isinstance(source, paddle.nn.Layer):
        for name, declaration in declarations.items():
            vars(source)[name] = declaration.applied_to(getattr(source, name))
    elif declarations:
        source = declarations["forward"].applied_to(source)
    if positions := options.get("output_spec"):
        function = getattr(source, "forward", source)
        spec = options.get("input_spec")
        options["output_spec"] = paddle_static.output_spec_at(function, positions, spec)
    with (
        paddle_tracing.converting_into(prefix.parent / SCRATCH),
        # Paddle 3 can write one of Paddle 2's graphs again only in that format.
        format_mode(paddle_graphs.graph_suffix(source)) if is_loaded else nullcontext(),
    ):
        _save(source, prefix, options)


def export_as_it_is(copy: NetworkCopy) -> None:
    """The copy's arguments are the last two of `save_as_it_is`."""
    with as_in_training_process(copy) as circumstances:
        with opening():
            source = read_pickle(copy.prefix)
        if isinstance(source, paddle.nn.Layer):
            source.eval()
        save_as_it_is(source, copy.prefix, *circumstances.arguments)


def answers_of_graph(prefix: Path, candidates: list[Sample]) -> Answers:
    with paddle_tracing.leaving_nothing(prefix.parent / SCRATCH):
        return first_accepted(open_graph(prefix), candidates).answers()


def describe_graph(prefix: Path) -> tuple[Graph, bool]:
    """What a graph says of itself, and whether it has diverged. No input for it is known."""
    layer = open_graph(prefix)
    outputs = [
        spec_of(f"output_{at}", each.shape, dtype_name(each.dtype).replace("bfloat16", "float32"))
        for at, each in enumerate(paddle_graphs.graph_outputs(layer))
    ]
    arrays = (paddle_core.to_numpy(weight) for weight in layer.parameters())
    has_diverged = any(paddle_core.has_diverged(array, is_frozen=True) for array in arrays)
    activation = paddle_autograd.activation_of_graph(layer)
    return Graph("graph", graph_inputs(layer), outputs, activation=activation), has_diverged


def run_graph(prefix: Path, arrays: Arrays) -> list[Spec]:
    with paddle_tracing.leaving_nothing(prefix.parent):
        named = PlainEngine(open_graph(prefix)).run_named(arrays)
    return describe_outputs([name for name, _ in named], [array for _, array in named], None)
