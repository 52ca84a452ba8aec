"""Holds tensors for a moment, so that logging a step does not wait for the device."""

import threading
from collections import deque
from collections.abc import Mapping
from typing import Any

import paddle

from ..delivery.records import now
from . import values
from .recorder import Recorder

# Short enough that a killed process loses less than a second of points.
SECONDS_HELD = 0.5


class DeferredMetrics:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._held: deque[tuple[dict[Any, Any], int, int]] = deque()
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        recorder.on_finish.insert(0, lambda status: self.flush())

    def log(self, metrics: Mapping[Any, Any], step: int) -> None:
        self._recorder.activate_run()
        snapshot, has_tensors = {}, False
        for name, value in metrics.items():
            if isinstance(value, (list, tuple)) and len(value) == 1:
                value = value[0]
            # Copied, because the loop may go on to change a running total in place.
            if isinstance(value, paddle.Tensor) and values.holds_one_number(value):
                snapshot[name], has_tensors = value.detach().clone(), True
            else:
                number = values.to_number(value)
                snapshot[name] = value if number is None else number
        self._held.append((snapshot, step, now()))
        if self._timer is not None:
            return
        if has_tensors:
            self._timer = threading.Timer(SECONDS_HELD, self.flush)
            self._timer.daemon = True
            self._timer.start()
        else:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            self._timer = None
            for _ in range(len(self._held)):
                with self._recorder.guard("metrics"):
                    metrics, step, time = self._held.popleft()
                    self._recorder.log_metrics(metrics, step, time=time)
