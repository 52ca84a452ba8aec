"""Exports a network as a graph, and proves that the graph computes the same."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import paddle
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from ..internals.paddle2_export import weights_streamed
from ..internals.paddle_tracing import empty_tables
from ..signals.interruptions import is_interruption, never_swallowed
from .runtime.engines import Arrays, PlainEngine, agree
from .runtime.graphs import open_graph, short_reason
from .samples import ROWS, Sample, Spec


class InputRefused(MlflowException):
    pass


class NotExportable(Exception):
    pass


def _runs(network: Any, sample: Sample) -> bool:
    try:
        return PlainEngine(network, sample.keywords).run(sample.arrays) is not None
    except Exception:
        return False


def _readings(network: Any, candidate: Sample) -> Iterator[Sample]:
    if [array.ndim for array in candidate.arrays] == [1]:
        is_one_row = not _runs(network, candidate.with_rows(len(candidate.arrays[0]) + 1))
        if is_one_row:
            yield replace(candidate, arrays=[candidate.arrays[0][None]])
    if candidate.arrays[0].shape[:1] > (ROWS,):
        yield candidate.with_rows(ROWS)
    yield candidate


def first_accepted(network: Any, candidates: Iterable[Sample]) -> tuple[Sample, list[str]] | None:
    """The first sample that the network runs on, cut to a few rows, and the outputs' names."""
    first_refusal = None
    for sample in (reading for found in candidates for reading in _readings(network, found)):
        try:
            outputs = PlainEngine(network, sample.keywords).run_named(sample.arrays)
            return sample, [name for name, _ in outputs]
        except Exception as error:
            given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in sample.arrays)
            first_refusal = first_refusal or f"{given}: {short_reason(error)}"
    if first_refusal and "positional argument" in first_refusal:
        first_refusal += (
            ". If `forward` takes one dictionary, pass `input_spec=[{name: InputSpec}]`."
        )
    if first_refusal:
        raise InputRefused(f"The network does not run on {first_refusal}", INVALID_PARAMETER_VALUE)
    return None


def with_preferred_freedom(network: Any, sample: Sample) -> Sample:
    """Free the dimensions that had better be free, if the network takes other sizes there."""
    if sample.preferably_free <= sample.free:
        return sample
    freed = replace(sample, free=sample.free | sample.preferably_free)
    is_flexible = any(_runs(network, freed.with_rows(1).resized(factor)) for factor in (0.5, 2))
    return freed if is_flexible else sample


def _probes(live: PlainEngine, sample: Sample) -> Iterator[tuple[Sample, Arrays]]:
    """The sample, and other sizes along each free dimension: an export can freeze any of them."""
    yield sample, live.run(sample.arrays)
    one_row = sample.with_rows(1)
    other_rows = one_row if sample.arrays[0].shape[:1] != (1,) else sample.with_rows(3)
    for alternatives in ([other_rows], [one_row.resized(f) for f in (0.5, 2) if sample.free]):
        for probe in alternatives:
            try:
                expected = live.run(probe.arrays)
            except Exception:
                continue  # the live network does not take this size either
            yield probe, expected
            break


def write_graph(
    network: Any, specs: list[Spec], prefix: Path, options: dict[str, Any], by_keyword: bool = False
) -> None:
    named = {s["name"]: paddle.static.InputSpec(s["shape"], s["dtype"], s["name"]) for s in specs}
    declared = list(named.values())
    if by_keyword:
        # Paddle takes inputs by position, so the arguments between them get their defaults.
        parameters = inspect.signature(network.forward).parameters
        taken = list(parameters)[: max(map(list(parameters).index, named)) + 1]
        declared = [named.get(name, parameters[name].default) for name in taken]
    with weights_streamed(), empty_tables():
        paddle.jit.save(network, str(prefix), input_spec=declared, **options)


def _export(
    new_twin: Callable[[], Any], sample: Sample, prefix: Path, options: dict[str, Any]
) -> PlainEngine:
    live = PlainEngine(new_twin(), sample.keywords)
    probes = list(_probes(live, sample))
    # A network that samples even in evaluation mode can be compared only by its shapes.
    is_random = not agree(live.run(sample.arrays), probes[0][1])
    del live
    write_graph(new_twin(), sample.specs(), prefix, options, sample.by_keyword)
    graph = PlainEngine(open_graph(prefix))
    for probe, expected in probes:
        found = graph.run(probe.arrays)
        same_shapes = [a.shape for a in found] == [a.shape for a in expected]
        if not (same_shapes if is_random else agree(found, expected)):
            shapes = [array.shape for array in probe.arrays]
            raise NotExportable(f"its graph gives other results than it does, on input {shapes}")
    return graph


def export_checked(
    new_twin: Callable[[], Any], sample: Sample, prefix: Path, options: dict[str, Any]
) -> tuple[PlainEngine, Sample]:
    """Returns the loaded graph, and the sample with the dimensions that it leaves free."""
    attempts = [sample]
    if (freed := with_preferred_freedom(new_twin(), sample)) is not sample:
        attempts.insert(0, freed)
    for attempt in attempts:
        try:
            with never_swallowed():
                return _export(new_twin, attempt, prefix, options), attempt
        except Exception as error:
            reason = short_reason(error)
            for suffix in (".json", ".pdmodel", ".pdiparams", ".pdiparams.info"):
                prefix.with_name(prefix.name + suffix).unlink(missing_ok=True)
            if is_interruption(error) or (isinstance(error, OSError) and error.errno):
                raise
    raise NotExportable(reason)
