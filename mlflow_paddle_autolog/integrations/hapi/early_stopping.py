"""What Paddle's `EarlyStopping` did, which its own attributes do not say."""

from typing import Any

import numpy as np

from ...training import SharedKey


class EarlyStoppingWatch:
    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self._evaluations = callback.stopped_epoch  # it counts evaluations, across fits
        self._has_judged = self._has_fired = False
        self._best_epoch: int | None = None

    def params(self) -> dict[str, Any]:
        callback = self._callback
        params = {n: getattr(callback, n) for n in ("monitor", "patience", "min_delta", "baseline")}
        return params | {
            "early_stopping_mode": "max" if callback.monitor_op is np.greater else "min"
        }

    def after_evaluation(self, epoch: int) -> None:
        callback = self._callback
        if callback.stopped_epoch != self._evaluations:
            self._evaluations, self._has_judged = callback.stopped_epoch, True
            self._has_fired |= callback.wait_epoch >= callback.patience
            if callback.wait_epoch == 0:
                self._best_epoch = epoch

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"early_stopped": int(self._has_fired)}
        if self._has_judged:
            metrics[SharedKey("stopped_epoch")] = self._callback.stopped_epoch
            metrics[SharedKey("best_value")] = self._callback.best_value
        if self._best_epoch is not None:
            metrics["best_epoch"] = self._best_epoch
        return metrics
