"""The user's own network, as opposed to its copy. It runs in a forked child wherever it can."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from types import FrameType
from typing import Any, TypeVar

import mlflow
import numpy as np
import paddle

from ..export import answers
from ..export.copying import copies
from ..export.copying.users_code import is_installed
from ..export.process import Export
from ..export.sample import Sample
from ..patching import Patch
from ..serving.engines import Arrays, Kernels, agree
from ..serving.graphs import dynamic_mode, short_reason
from ..serving.paddle_engines import PlainEngine
from ..signals.interruptions import is_interruption
from ..upstream import paddle_core, paddle_hapi, paddle_modes, paddle_operators, stand_ins
from ..workers import fork
from ..workers.fork import Unforkable
from .state import TrainState, assign

_SECONDS_OF_A_HEARTBEAT = 0.05  # of computing, in all its life
_WAITS = threading.Thread.join.__code__, threading.Condition.wait.__code__  # for another thread
_LOOKS, _SECONDS_BETWEEN_LOOKS = 5, 0.01
T = TypeVar("T")
Call = Callable[..., Any]


def _may_compute(thread: threading.Thread, frame: FrameType) -> bool:
    """It does so now, or it runs the user's code, which has done so and may again at any time."""
    with suppress(OSError):  # it has ended
        state, ticks = fork.state_and_ticks(f"self/task/{thread.native_id}")
        frames = [each for each, _ in traceback.walk_stack(frame)]
        is_users = not all(is_installed(each.f_globals.get("__name__", "")) for each in frames)
        is_waiting = any(
            f.f_code in _WAITS and f.f_locals.get("timeout") is None for f in frames[:2]
        )
        has_computed = ticks / fork.TICKS_IN_A_SECOND > _SECONDS_OF_A_HEARTBEAT
        return state == "R" or (is_users and has_computed and not is_waiting)
    return False


def other_threads_are_quiet() -> bool:
    """Before a fork, NumPy's OpenBLAS stops its own threads. That never ends if one is in use."""
    for look in range(_LOOKS):
        time.sleep(_SECONDS_BETWEEN_LOOKS * bool(look))
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        others = [t for t in threading.enumerate() if not t.name.startswith("mlflow-paddle")]
        if not any(_may_compute(t, frames[t.ident]) for t in others if t.ident in frames):
            return True
    return False


class NotRunnable(Exception):
    """The network cannot be run. The text follows the word "because"."""


def can_fork(network: Any = None) -> bool:
    """No device's driver survives a fork, and on macOS the system's own libraries do not."""
    return sys.platform == "linux" and paddle_modes.is_on_cpu(network) and other_threads_are_quiet()


def kernels_of(network: paddle.nn.Layer) -> Kernels:
    """How far its answers may be from those of float32 on a CPU."""
    weights = [] if network is None else network.parameters()
    if paddle_modes.is_casting() or any(map(paddle_core.is_half, weights)):
        return "half"
    return "twin" if paddle_modes.is_on_cpu(network) else "device"


def _log_nothing() -> None:
    """For the rest of a child's life, in which a `forward` or a hook may call these."""
    for owner in (mlflow, mlflow.MlflowClient):
        for name in [name for name in vars(owner) if name.startswith(("log_", "set_"))]:
            Patch(owner, name, lambda *args, **kwargs: None)


class LiveNetwork:
    """`weights` take the place of its own. `state` is None for a function without a layer."""

    def __init__(self, state: TrainState | None, weights: Mapping[str, np.ndarray] | None) -> None:
        self._state, self._weights = state, weights
        self._network = state.network if state else None
        self._is_static = state is not None and state.is_static
        self.kernels = kernels_of(self._network)
        self._drawn: tuple[Sample, list[Arrays]] | None = None

    @property
    def can_be_traced(self) -> bool:
        return can_fork(self._network) and not (self._is_static or self._is_sliced)

    @property
    def _is_sliced(self) -> bool:
        state = self._state
        return bool(state and (state.has_split_weights() or paddle_core.is_sliced(state.network)))

    def _put_weights(self) -> None:
        if self._state and self._weights:
            own = self._state.weights()
            for key, value in self._state.weights_with(self._weights).items():
                if value is not own[key]:
                    assign(own[key], np.asarray(value))

    def _in_child(self, job: Callable[[], T]) -> T:
        fork.unshare_memory()
        _log_nothing()
        if not (self._is_static or paddle.in_dynamic_mode()):
            paddle.disable_static()  # a child of another thread has lost the main one's mode
        self._put_weights()
        if self._is_static:
            return job()
        paddle_operators.use_portable_kernels()
        if (network := self._network) is None:
            return job()
        if copies.can_widen(network):
            for tensor in filter(paddle_core.is_half, [*network.parameters(), *network.buffers()]):
                stand_ins.finished_tensor(tensor, {}, widen=True)
        paddle_modes.make_dynamic(network)
        network.eval()
        with paddle_modes.without_collectives():
            return job()

    def in_fork(self, export: Export, job: Callable[..., T], *arguments: object) -> T:
        """Call a job in a child, where the network is in evaluation mode and may come to harm."""
        return export.call_forked(partial(self._in_child, partial(job, *arguments)))

    @contextmanager
    def _borrowed(self, state: TrainState) -> Iterator[None]:
        """In this process. An `eval` may fold weights, and a `forward` may clip them."""
        network = state.network
        tensors = filter(paddle_core.has_value, [*state.weights().values(), *network.buffers()])
        before = [(tensor, paddle_core.to_numpy(tensor)) for tensor in tensors]
        try:
            with ExitStack() as undoing:
                undoing.enter_context(redirect_stdout(sys.stderr))
                undoing.enter_context(paddle_modes.put_back(network))
                self._put_weights()
                if not self._is_static:
                    undoing.enter_context(dynamic_mode(paddle_modes.place_of(network)))
                    undoing.enter_context(paddle_modes.without_collectives())
                    undoing.enter_context(paddle_modes.as_trained(network))
                    paddle_modes.make_dynamic(network)
                    network.eval()
                yield
        finally:
            for tensor, array in before:
                if paddle_core.to_numpy(tensor).tobytes() != array.tobytes():
                    paddle_core.assign(tensor, array)

    def _run(self, sample: Sample, count: int, call: Call | None, seeds: bool) -> list[Arrays]:
        run = PlainEngine(call or self._network, sample.specs(), sample.by_keyword).run
        if self._state and self._is_static:
            run = partial(paddle_hapi.predict_in_static_mode, self._state.model)
        return answers.draws_of(partial(run, sample.arrays), count, seeds=seeds)

    def answers(
        self,
        export: Export,
        sample: Sample,
        count: int,
        call: Call | None = None,
        *,
        here: bool = True,
    ) -> list[Arrays]:
        """Those of `count` calls, of the network or else of `call`.

        Args:
            here: Whether it may run in this process, if it cannot in a child.
        """
        if self._is_sliced:
            raise NotRunnable("other ranks hold parts of its weights")
        if self._state and self._is_static and (call or not self._state.model):
            raise NotRunnable("in static mode only a paddle.Model can be run")
        return self.call(export, partial(self._run, sample, count, call), here=here)

    def call(self, export: Export, job: Callable[[bool], T], *, here: bool = True) -> T:
        """A job that runs it. The job is told whether it is in a child, where it may set seeds."""
        try:
            if can_fork(self._network):
                with suppress(Unforkable):
                    return self.in_fork(export, job, True)
            if not (here and self._state):
                raise NotRunnable("no child could be forked to run it")
            with self._borrowed(self._state):
                return job(False)  # other threads may be drawing
        except Exception as error:
            if is_interruption(error):
                raise
            raise NotRunnable(short_reason(error)) from None

    def answers_so(
        self, export: Export, sample: Sample, found: Arrays, again: Callable[[int], list[Arrays]]
    ) -> bool:
        """Whether it answers as another form does, which gave `found` and can be asked `again`."""
        if agree(found, self.answers(export, sample, 1)[0], self.kernels):
            return True
        return answers.are_alike(again(answers.DRAWS), self.draws(export, sample), self.kernels)

    def draws(self, export: Export, sample: Sample) -> list[Arrays]:
        """For when two answers have differed, as random numbers make them do."""
        if self._drawn is None or self._drawn[0] is not sample:
            self._drawn = sample, self.answers(export, sample, answers.DRAWS)
        return self._drawn[1]
