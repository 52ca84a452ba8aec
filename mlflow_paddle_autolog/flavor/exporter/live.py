"""Runs the copy of a network as it is, to learn what it takes and what it gives."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from ...internals import paddle_activations
from ...internals.stand_ins import Absent
from ...signals.limits import OutOfTime, cpu_time_limit
from ..runtime.engines import Arrays, named_tensors, scored_output
from ..runtime.graphs import short_reason
from ..runtime.paddle_engines import PlainEngine
from ..sample import Sample
from .messages import BadCopy, Behaviour, InputRefused, Output

_OF_A_DEVICE = re.compile(
    r"(?i)gpu|cuda|cudnn|available device|\b[xn]pu"
    r"|kernel `\w+` is not registered|float16.*not registered"
)
_SECONDS_FOR_ANY_RUN = 1.0
_TIMES_THE_FIRST_RUN = 30


class LiveNetwork:
    """A network that has run on a sample. Making one raises what the network raises."""

    def __init__(self, network: Any, sample: Sample) -> None:
        self.network, self.sample = network, sample
        self._engine = PlainEngine(network, sample.keywords)
        began = time.process_time()
        named = self._engine.run_named(sample.arrays)
        self._seconds = _SECONDS_FOR_ANY_RUN + _TIMES_THE_FIRST_RUN * (time.process_time() - began)
        self.names, self.outputs = [name for name, _ in named], [array for _, array in named]

    def run(self, sample: Sample) -> Arrays:
        return self._engine.run(sample.arrays)

    def try_on(self, sample: Sample) -> Arrays | None:
        """None if it refuses this batch, or loops on it."""
        try:
            with cpu_time_limit(self._seconds):
                return self.run(sample)
        except (Exception, OutOfTime):
            return None

    def first_taken(self, samples: Iterable[Sample]) -> tuple[Sample, Arrays] | None:
        tried = ((sample, self.try_on(sample)) for sample in samples)
        return next(((sample, found) for sample, found in tried if found is not None), None)

    def behaviours(self) -> list[Behaviour]:
        """With its preferred dimensions free, if it takes other sizes there, and then without."""
        sample, found = self.sample, []
        for free in dict.fromkeys(
            map(frozenset, [sample.free | sample.preferably_free, sample.free])
        ):
            freed = replace(sample, free=set(free))
            if (resized := self.first_taken(freed.other_sizes())) or free == sample.free:
                others = resized[1] if resized and len(resized[1]) == len(self.outputs) else None
                found.append(Behaviour(freed, describe_outputs(self.names, self.outputs, others)))
        return found

    def activation(self) -> str | None:
        """Whether its scores come out of a softmax or a sigmoid."""
        place = scored_output(self.names)
        scores = self.outputs[place] if self.outputs else np.zeros(0)
        if scores.dtype.kind != "f" or not (scores.size and 0 <= scores.min() <= scores.max() <= 1):
            return None
        with suppress(Exception):  # not every network runs with gradients
            if found := paddle_activations.of_tensor(self._traced_outputs()[place]):
                return found
        axes = [axis for axis in (1, -1) if scores.ndim > 1 and scores.shape[axis] > 1]
        sums_to_one = any(np.allclose(scores.sum(axis), 1, atol=1e-3) for axis in axes)
        return "softmax" if sums_to_one else None

    def _traced_outputs(self) -> list[Any]:
        for parameter in self.network.parameters():
            parameter.stop_gradient = False
        tensors, keywords = list(map(paddle.to_tensor, self.sample.arrays)), self.sample.keywords
        named = dict(zip(keywords, tensors, strict=True)) if keywords else {}
        output = self.network(**named) if named else self.network(*tensors)
        return [tensor for _, tensor in named_tensors(output)]

    def layer_shapes(self) -> dict[str, str]:
        """The shape of each layer's output, for one row if the network takes that."""
        shapes: dict[str, str] = {}

        def noting(name: str) -> Any:
            def note(layer: Any, inputs: Any, output: Any) -> None:
                found = ", ".join(str(list(tensor.shape)) for _, tensor in named_tensors(output))
                shapes.setdefault(name, found)

            return note

        for name, layer in self.network.named_sublayers(include_self=True):
            layer.register_forward_post_hook(noting(name))
        for sample in (self.sample.with_rows(1), self.sample):
            shapes.clear()
            if self.try_on(sample) is not None:
                break
        return shapes


def describe_outputs(names: list[str], arrays: Arrays, resized: Arrays | None) -> list[Output]:
    """`resized` is what the network gives for other sizes of its free dimensions."""
    outputs = []
    for name, array, other in zip(names, arrays, resized or arrays, strict=True):
        sizes = enumerate(zip(array.shape, other.shape, strict=False))
        free = {axis for axis, (size, other_size) in sizes if axis and size != other_size}
        outputs.append(Output(name, array.dtype.name, array.shape, free))
    return outputs


def _readings(network: Any, candidate: Sample) -> Iterator[Sample]:
    if [array.ndim for array in candidate.arrays] == [1]:
        try:
            LiveNetwork(network, candidate.with_rows(len(candidate.arrays[0]) + 1))
        except Exception:  # so it is not a batch of numbers, but one row
            yield replace(candidate, arrays=[candidate.arrays[0][None]])
    if (cut := candidate.few_rows()) is not candidate:
        yield cut
    yield candidate


def first_accepted(network: Any, candidates: Iterable[Sample]) -> LiveNetwork:
    """The network on the first sample that it runs on, cut to a few rows."""
    first_refusal = ""
    for sample in (reading for found in candidates for reading in _readings(network, found)):
        try:
            return LiveNetwork(network, sample)
        except MemoryError:
            raise
        except Exception as error:
            reason = short_reason(error)
        if reason.endswith("cannot be pickled"):
            raise BadCopy(reason)
        if re.search(rf"\b{Absent.__name__}\b", reason):  # as Paddle's kernels report it
            raise BadCopy("it computes with an object which cannot be pickled")
        if _OF_A_DEVICE.search(reason):
            raise InputRefused(reason, for_device=sample)
        given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in sample.arrays)
        first_refusal = first_refusal or f"{given}: {reason}"
    if "positional argument" in first_refusal:
        first_refusal += (
            ". If `forward` takes one dictionary, pass `input_spec=[{name: InputSpec}]`."
        )
    raise InputRefused(f"The network does not run on {first_refusal}")
