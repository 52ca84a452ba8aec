"""Paddle's ways to run a network. Each holds Python's lock while it runs, so threads take turns."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from . import nesting, token_ids
from .engines import Arrays, agree, named_tensors, to_numpy, within_noise
from .graphs import Spec, dynamic_mode, graph_file, has_operator, short_reason

_logger = logging.getLogger("mlflow.paddle")
# Loaded graphs crash when threads enter them together.
_plain_lock = threading.RLock()
_SECONDS_TO_SETTLE = 0.5


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Not to nowhere, since that would also take what another thread prints meanwhile."""
    with _plain_lock:
        stdout = os.dup(1)
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)


class PlainEngine:
    """Calls a graph, or else a network, to which it passes the tensors as its `inputs` say."""

    name = "plain"
    has_run = False
    last_run = -_SECONDS_TO_SETTLE  # of any, by the monotonic clock

    def __init__(
        self, layer: Any, inputs: Sequence[Spec] = (), by_keyword: bool = False, place: Any = None
    ) -> None:
        self.layer, self._place = layer, place
        self._paths, self._by_keyword = nesting.paths_in(inputs), by_keyword

    def call(self, tensors: list[Any], kind: Any = dict) -> Any:
        if not self._paths:
            return self.layer(*tensors)
        arguments = dict(nesting.nested(self._paths, tensors, kind))
        return self.layer(**arguments) if self._by_keyword else self.layer(*arguments.values())

    def run_named(self, arrays: Arrays) -> list[tuple[str, np.ndarray]]:
        import paddle

        with _plain_lock, dynamic_mode(self._place), paddle.no_grad():
            self.has_run = True
            with token_ids.checked() if self._paths else nullcontext():
                output = self.call([paddle.to_tensor(array) for array in arrays])
            PlainEngine.last_run = time.monotonic()
            return [(name, to_numpy(tensor)) for name, tensor in named_tensors(output)]

    def run(self, arrays: Arrays) -> Arrays:
        return [array for _, array in self.run_named(arrays)]


class InferenceEngine:
    """Paddle Inference."""

    def __init__(
        self, prefix: Path, name: str, inputs: Sequence[str], gpu: int | None, threads: int
    ) -> None:
        from paddle import inference

        self.name = name
        self.on_gpu = gpu is not None
        weights = prefix.with_name(prefix.name + ".pdiparams")
        config = inference.Config(str(path := graph_file(prefix)), str(weights))
        graph = path.read_bytes() if path else b""
        if has_operator(graph, "while"):  # this would fold its counter, and it would never end
            config.delete_pass("constant_folding_pass")
        # In its first run, oneDNN prints a line for each mean.
        self._will_print = name == "onednn" and has_operator(graph, "mean")
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(threads)
        if gpu is not None:
            config.enable_use_gpu(256, gpu)
        elif name == "onednn":
            config.enable_mkldnn()
            config.set_mkldnn_cache_capacity(16)  # or each new input shape costs memory for good
        elif hasattr(config, "disable_mkldnn"):
            config.disable_mkldnn()
        self._predictor = predictor = inference.create_predictor(config)
        taken = predictor.get_input_names()
        self._inputs = [predictor.get_input_handle(n) if n in taken else None for n in inputs]
        self._output_names = predictor.get_output_names()
        self.lock = threading.Lock()

    def run(self, arrays: Arrays) -> Arrays:
        with self.lock:
            for handle, array in zip(self._inputs, arrays, strict=True):
                if handle is not None:
                    handle.copy_from_cpu(array)
            with _printing_to_stderr() if self._will_print else nullcontext():
                self._predictor.run()
            self._will_print = False
            return [self._predictor.get_output_handle(n).copy_to_cpu() for n in self._output_names]


class CheckedEngine:
    """Uses the first engine that agrees with the plain graph on real input."""

    def __init__(
        self,
        open_plain: Callable[[], PlainEngine],
        candidates: Sequence[Callable[[], InferenceEngine]] = (),
        plain: PlainEngine | None = None,
    ) -> None:
        self._open_plain = open_plain
        self._plain = plain
        self._candidates = list(candidates)
        self._lock = threading.RLock()
        self._trusted = False
        self._fast = self._next_engine()
        _open_engines.add(self)

    def after_fork(self) -> None:
        """A graph that has run waits for threads that a forked process lacks, so it opens anew."""
        self._lock = threading.RLock()
        if self._fast:
            self._fast.lock = threading.Lock()
        if self._plain and self._plain.has_run:
            _inherited.append(self._plain)  # freeing it would wait for them too
            self._plain = None

    @property
    def name(self) -> str:
        return self._fast.name if self._fast else PlainEngine.name

    @property
    def plain(self) -> PlainEngine:
        with self._lock:
            if self._plain is None:
                self._plain = self._open_plain()
            return self._plain

    def raw_model(self) -> Any:
        return self.plain.layer

    def _agrees(self, found: Arrays, expected: Arrays, arrays: Arrays, on_gpu: bool) -> bool:
        if agree(found, expected, "gpu" if on_gpu else "other"):
            return True
        return within_noise(found, expected, lambda: self.plain.run(arrays))

    def _next_engine(self) -> InferenceEngine | None:
        while self._candidates:
            try:
                return self._candidates.pop(0)()
            except Exception as error:
                _logger.warning("An engine did not start, trying the next: %s", short_reason(error))
        return None

    def run(self, arrays: Arrays) -> Arrays:
        if self._trusted and (fast := self._fast):
            try:
                return fast.run(arrays)
            except Exception:
                pass  # the plain graph shows below whether the engine or the input is at fault
        with self._lock:
            expected = self.plain.run(arrays)
            while self._fast:
                try:
                    found = self._fast.run(arrays)
                    if self._agrees(found, expected, arrays, self._fast.on_gpu):
                        # Holding the plain graph as well would double the memory.
                        self._trusted, self._plain = True, None
                        return found
                    problem = "disagrees with the plain graph"
                except Exception as error:
                    problem = f"failed ({short_reason(error)})"
                _logger.warning("The %s engine %s; falling back.", self._fast.name, problem)
                self._trusted, self._fast = False, None
                self._fast = self._next_engine()
            return expected


_open_engines: "weakref.WeakSet[CheckedEngine]" = weakref.WeakSet()
_inherited: list[PlainEngine] = []


def _has_busy_native_thread() -> bool:
    pythons = {str(thread.native_id) for thread in threading.enumerate()}
    for status in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # it has ended
            if status.parent.name not in pythons and b") S " not in status.read_bytes():
                return True
    return False


def _before_fork() -> None:
    """A graph's threads free memory after its run, under a lock that a child would never get."""
    while time.monotonic() < PlainEngine.last_run + _SECONDS_TO_SETTLE:
        if not _has_busy_native_thread():
            return
        time.sleep(0.001)


def _after_fork() -> None:
    global _plain_lock
    _plain_lock = threading.RLock()
    for engine in _open_engines:
        engine.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
