"""Runs a network, or its copy, as it is, to learn what it takes and what it gives."""

import contextlib
import math
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import paddle

from ..serving.engines import Arrays, agree, named_tensors, within_noise
from ..serving.graphs import Spec, short_reason, spec_of
from ..serving.paddle_engines import PlainEngine
from ..signals.limits import OutOfTime, cpu_time_limit
from ..upstream import paddle_autograd
from ..upstream.stand_ins import Absent
from .answers import Answers, EvaluationSample, questions_for
from .messages import BadCopy, Behaviour, InputRefused, NoTensor
from .sample import LABELS, Sample

_OF_A_DEVICE = re.compile(
    r"(?i)gpu|cuda|cudnn|available device|\b[xn]pu"
    r"|kernel `\w+` is not registered(?!\. Selected wrong DataType)|float16.*not registered"
)
_SECONDS_FOR_ANY_RUN = 1.0
_TIMES_THE_FIRST_RUN = 30
_NEVER_CONVERTED = (
    *(f"{Path(file).parent}{os.sep}" for file in (paddle.__file__, np.__file__)),
    *(str(Path(__file__).parents[1]), contextlib.__file__),
)


class _Watched(dict[str, Any]):
    """Notes the keys that are asked for, and None if all are."""

    def __init__(self, read: set[str | None], entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self._read = read

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "copy", "pop"):
            self._read.add(None)
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[str]:  # or `**batch` would not go through `__getitem__`
        return super().__iter__()

    def __contains__(self, key: Any) -> bool:
        self._read.add(key)
        return super().__contains__(key)

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)


def _is_read(path: tuple[Any, ...], read: set[str | None]) -> bool:
    return None in read or all(key in read for key in path[1:] if isinstance(key, str))


@contextmanager
def _calls_counted() -> Iterator[Counter[CodeType]]:
    calls: Counter[CodeType] = Counter()

    def count(frame: FrameType, *_: object) -> None:
        calls[frame.f_code] += 1

    sys.settrace(count)  # which sees only calls, since `count` returns nothing
    try:
        yield calls
    finally:
        sys.settrace(None)


class TriedNetwork:
    """A network that has run on a sample. Making one raises what the network raises."""

    def __init__(self, network: Any, sample: Sample) -> None:
        self.network, self.sample = network, sample
        self._engine = PlainEngine(network, sample.specs(), sample.by_keyword)
        began = time.process_time()
        with _calls_counted() as self._calls:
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

    def answers(self) -> Answers:
        taken = self.first_taken(questions_for(self.sample, self.outputs))
        return Answers(*taken or (self.sample, self.outputs))

    def repeats(self, evaluation: EvaluationSample) -> bool:
        sample = evaluation.laid_out_as(self.sample)
        found = None if sample is None else self.try_on(sample)
        return found is not None and evaluation.includes(found)

    @property
    def seconds_to_trace(self) -> float:
        """Many times what a trace takes that ends: it converts each function, and follows calls."""
        converted = sum(not code.co_filename.startswith(_NEVER_CONVERTED) for code in self._calls)
        weights = sum(math.prod(parameter.shape) for parameter in self.network.parameters())
        return 2 + converted / 2 + self._calls.total() / 100 + weights / 1e7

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
        place = self.names.index("logits") if "logits" in self.names else 0
        scores = self.outputs[place] if self.outputs else np.zeros(0)
        if scores.dtype.kind != "f" or not (scores.size and 0 <= scores.min() <= scores.max() <= 1):
            return None
        with suppress(Exception):  # not every network runs with gradients
            if found := paddle_autograd.activation_of_tensor(self._traced_outputs()[place]):
                return found
        axes = [axis for axis in (1, -1) if scores.ndim > 1 and scores.shape[axis] > 1]
        sums_to_one = any(np.allclose(scores.sum(axis), 1, atol=1e-3) for axis in axes)
        return "softmax" if sums_to_one else None

    def _traced_outputs(self) -> list[Any]:
        for parameter in self.network.parameters():
            parameter.stop_gradient = False
        output = self._engine.call(list(map(paddle.to_tensor, self.sample.arrays)))
        return [tensor for _, tensor in named_tensors(output)]

    def without_unread(self) -> "TriedNetwork":
        """A batch's dictionary has more than a request should: labels, and what nothing reads."""
        sample, paths = self.sample, self.sample.paths or []
        if not any(isinstance(key, str) for path in paths for key in path[1:]):
            return self
        read: set[str | None] = set()
        with paddle.no_grad():
            self._engine.call(list(map(paddle.to_tensor, sample.arrays)), partial(_Watched, read))
        if lost := [path[-1] for path in sample.left_out if {path[-1], None} & read]:
            raise InputRefused(f"The network reads {lost} of its batch, and a model takes tensors.")
        needed = [at for at, p in enumerate(paths) if _is_read(p, read)]
        unlabelled = [at for at in needed if paths[at][-1] not in LABELS]
        if sample.is_from_training and unlabelled != needed:
            with suppress(Exception):
                if (smaller := TriedNetwork(self.network, sample.only(unlabelled))).outputs:
                    return smaller
        with suppress(Exception):
            found = (smaller := TriedNetwork(self.network, sample.only(needed))).outputs
            again = partial(self.run, sample)
            if agree(found, self.outputs) or within_noise(found, self.outputs, again):
                return smaller
        return self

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


def describe_outputs(names: list[str], arrays: Arrays, resized: Arrays | None) -> list[Spec]:
    """`resized` is what the network gives for other sizes of its free dimensions."""
    outputs = []
    for name, array, other in zip(names, arrays, resized or arrays, strict=True):
        sizes = [
            n if other.shape[d : d + 1] == (n,) and d else -1 for d, n in enumerate(array.shape)
        ]
        outputs.append(spec_of(name, sizes, array.dtype))
    return outputs


def _readings(network: Any, candidate: Sample) -> Iterator[Sample]:
    if [array.ndim for array in candidate.arrays] == [1]:
        try:
            TriedNetwork(network, candidate.with_rows(len(candidate.arrays[0]) + 1))
        except Exception:  # so it is not a batch of numbers, but one row
            yield replace(candidate, arrays=[candidate.arrays[0][None]])
    if (cut := candidate.few_rows()) is not candidate:
        yield cut
    yield candidate


def first_accepted(network: Any, candidates: Iterable[Sample]) -> TriedNetwork:
    """The network on the first sample that it runs on, cut to a few rows."""
    refusals: dict[bool, str] = {}  # the first for plain tensors, and the first for nested ones
    for sample in (reading for found in candidates for reading in _readings(network, found)):
        try:
            tried = TriedNetwork(network, sample)
        except MemoryError:
            raise
        except Exception as error:
            reason = short_reason(error)
        else:
            if not tried.outputs:
                raise NoTensor("its `forward` returns no tensor")
            return tried.without_unread()
        if reason.endswith("cannot be pickled"):
            raise BadCopy(reason)
        if re.search(rf"\b{Absent.__name__}\b", reason):  # as Paddle's kernels report it
            raise BadCopy("it computes with an object which cannot be pickled")
        if _OF_A_DEVICE.search(reason):
            raise InputRefused(reason, for_device=sample)
        given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in sample.arrays)
        given += " inside a list or a dictionary" if sample.paths else ""
        refusals.setdefault(bool(sample.paths), f"{given}: {reason}")
    told = " Nor does it on ".join(refusal for _, refusal in sorted(refusals.items()))
    raise InputRefused(f"The network does not run on {told}")
