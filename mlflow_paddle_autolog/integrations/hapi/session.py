"""Translates one `Model.fit` for the recorder.

Each event comes twice: before the user's callbacks, which may raise and must not cost a finished
epoch, and as `after_*` once they and the scheduler have had their turn.
"""

from time import perf_counter
from typing import Any

import paddle

from ...flavor.pauses import give_way, leave
from ...flavor.samples import BatchWatcher
from ...flavor.state import Trainee
from ...internals import paddle_core, paddle_hapi
from ...tracking import ranks
from ...tracking.checkpoints import Checkpointer
from ...tracking.datasets import log_dataset
from ...tracking.models import log_trained
from ...tracking.optimizers import optimizer_params
from ...tracking.recorder import Recorder
from .. import later_evaluations
from .early_stopping import EarlyStoppingWatch
from .fit_params import batch_size_of, fit_params
from .passes import Pass, add, keys_added_by

Logs = dict[str, Any]


def _step_metrics(train: Pass, values: list[Any], rate: float) -> dict[str, Any]:
    metrics = train.named(values)
    add(metrics, "lr", rate)
    return {f"{name}_step": value for name, value in metrics.items()}


class FitSession:
    def __init__(self, model: Any, recorder: Recorder, epochs: int | None = None) -> None:
        self._requested_epochs = epochs  # with `num_iters`, `fit` overwrites its own argument
        self.model = model
        self.recorder = recorder
        self.has_begun = False
        self._options = recorder.options
        self._state = recorder.state
        self._optimizer = paddle_hapi.optimizer_of(model)
        self._inputs = paddle_hapi.input_names(model)
        self._first_epoch, self._first_step = self._state.epochs, self._state.steps
        self._batches = BatchWatcher(model.network)
        self._checkpoints = Checkpointer(recorder, Trainee.of(model))
        self._early_stopping: EarlyStoppingWatch | None = None
        self._fit: Logs = {}
        self._timings: dict[str, float] = {}
        self._has_eval_data = False
        self._planned_steps: int | None = None
        later_evaluations.forget(model)
        recorder.on_finish.append(lambda status: self._log_timings())

    def begin(self, fit: Logs, callback_params: Logs) -> None:
        self.has_begun = True
        self._fit = fit = {"epochs": callback_params.get("epochs"), **fit}
        if callback_params.get("steps") and fit["epochs"]:
            self._planned_steps = fit.get("num_iters") or callback_params["steps"] * fit["epochs"]
        fit["epochs"] = self._requested_epochs or fit["epochs"]
        self._added_ever = keys_added_by(fit.get("cbks", ()))
        self._added_now: dict[str, set[str]] = {prefix: set() for prefix in self._added_ever}
        recorder = self.recorder
        with recorder.guard("the training settings"):
            recorder.log_params(fit_params(self.model, fit), apart=self._first_epoch > 0)
        with recorder.guard("the optimizer's settings"):
            if self._optimizer is not None:
                recorder.log_params(optimizer_params(self._optimizer), apart=self._first_epoch > 0)
        with recorder.guard("early stopping"):
            stoppers = [
                c for c in fit.get("cbks", ()) if isinstance(c, paddle.callbacks.EarlyStopping)
            ]
            if stoppers:
                self._early_stopping = EarlyStoppingWatch(stoppers[0])
                recorder.log_params(self._early_stopping.params())
        recorder.save_position()
        recorder.expect_model()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._own_epoch, self._epoch = epoch, self._first_epoch + epoch
        self._train = Pass(self.model, "train")
        self._epoch_metrics: dict[str, Any] = {}
        self._reading_time = self._batch_time = 0.0

    def after_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch_began = self._batch_began = perf_counter()

    def on_train_batch_begin(self, step: int, logs: Logs) -> None:
        self._reading_time += perf_counter() - self._batch_began
        give_way()
        if step == 0:
            self._train.start(logs)

    def on_train_batch_end(self, step: int, logs: Logs) -> None:
        self._batch_time += perf_counter() - self._batch_began
        train, state = self._train, self._state
        global_step = state.steps
        state.steps += 1
        train.after_batch(step, logs)
        self._rate = paddle_core.learning_rate(self._optimizer)
        self.recorder.progress = state.steps - self._first_step, self._planned_steps
        self.recorder.activate_run()
        every = self._options.log_every_n_step
        if every and global_step % every == 0:
            self.recorder.deferred.add(self._log_step, train, train.values, self._rate, global_step)
        if global_step == self._first_step:
            self._log_first_batch()
        if train.batch is not None:
            self._batches.see(self._inputs, train.batch[: len(self._inputs)])

    def _log_step(self, train: Pass, values: list[Any], rate: float, step: int, time: int) -> None:
        with self.recorder.guard("the training metrics"):
            metrics = _step_metrics(train, values, rate)
            self.recorder.log_metrics(metrics, step, time=time, of_model=False)

    def _log_first_batch(self) -> None:
        loader = self._fit.get("train_loader")
        if batch_size_of(loader) is None:
            self.recorder.log_params({"batch_size": self._train.samples})
        log_dataset(self.recorder, loader, "train", self._train.batch or (), len(self._inputs))

    def after_train_batch_end(self, step: int, logs: Logs) -> None:
        if self._checkpoints.is_due(self._state.steps):
            metrics = _step_metrics(self._train, self._train.values, self._rate)
            metrics |= {name.removesuffix("_step"): value for name, value in metrics.items()}
            self._checkpoints.after_step(metrics, self._state.steps, self._epoch)
        self._batch_began = perf_counter()

    def _log_for_epoch(self, metrics: Logs, prefix: str = "") -> None:
        fresh: dict[str, Any] = {}
        for name, value in metrics.items():
            add(self._epoch_metrics, prefix + name, value)
            fresh[next(reversed(self._epoch_metrics))] = value
        if self._own_epoch % self._options.log_every_n_epoch == 0:
            of_model = self._checkpoints.describes_model(self._epoch_metrics)
            self.recorder.log_metrics(fresh, self._epoch, of_model=of_model)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        seconds, train = perf_counter() - self._epoch_began, self._train
        leave()  # the user's callbacks may now wait for an export on another thread
        self._state.epochs = self._epoch + 1
        self.recorder.save_position()
        if train.steps:
            self._log_for_epoch(train.results_and_counters())
            self._timings = {
                "lr": self._rate,
                "epoch_time": seconds,
                "samples_per_sec": train.samples * ranks.world_size() / seconds,
                "batch_cost": self._batch_time / train.steps,
                "reader_cost": self._reading_time / train.steps,
            }

    def _log_timings(self) -> None:
        """After the user's callbacks, so that an `lr` of theirs keeps its key, as in stock."""
        timings, self._timings = self._timings, {}
        if timings:
            self._log_for_epoch(timings)

    def _log_added(self, finished: Pass, logs: Logs, prefix: str) -> None:
        if finished.steps:
            known = self._added_now[prefix], self._added_ever[prefix]
            self._log_for_epoch(finished.added_by_callbacks(logs, *known), prefix)

    def after_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._log_added(self._train, logs, "")
        self._log_timings()
        if self._fit.get("eval_loader") is None or epoch % self._fit["eval_freq"]:
            self._close_epoch()

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._eval = Pass(self.model, "eval")

    def on_eval_batch_begin(self, step: int, logs: Logs) -> None:
        give_way()
        if step == 0:
            self._eval.start(logs)

    def on_eval_batch_end(self, step: int, logs: Logs) -> None:
        self._eval.after_batch(step, logs)
        batch = self._eval.batch or ()
        if not self._has_eval_data:
            self._has_eval_data = True
            log_dataset(
                self.recorder, self._fit.get("eval_loader"), "eval", batch, len(self._inputs)
            )
        if batch:
            self._batches.see(self._inputs, batch[: len(self._inputs)])

    def on_eval_end(self, logs: Logs) -> None:
        leave()
        if self._eval.steps:
            self._log_for_epoch(self._eval.results_and_counters(), "eval_")

    def after_eval_end(self, logs: Logs) -> None:
        self._log_added(self._eval, logs, "eval_")
        if self._early_stopping:
            self._early_stopping.after_evaluation(self._epoch)
        self._close_epoch()
        self.recorder.evaluated()

    def _close_epoch(self) -> None:
        self._checkpoints.after_epoch(self._epoch_metrics, self._state.steps, self._epoch)
        if not self._checkpoints.monitor.endswith("_step"):
            self._checkpoints.warn_if_monitor_is_missing()

    def complete(self) -> None:
        """Training returned."""
        recorder, checkpoints = self.recorder, self._checkpoints
        with recorder.guard("early stopping"):
            if self._early_stopping:
                recorder.log_metrics(self._early_stopping.metrics(), self._first_epoch)
        with recorder.guard("the model"):
            checkpoints.conclude()
            epoch = self._state.epochs - 1 if checkpoints.best_at is None else checkpoints.best_at
            log_trained(
                recorder, self.model, self._batches.sample, epoch, weights=checkpoints.best_weights
            )
        later_evaluations.remember(self.model, recorder)
