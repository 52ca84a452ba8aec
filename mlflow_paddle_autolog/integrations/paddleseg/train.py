"""`paddleseg.core.train`, which has no hooks: we listen where it reports its progress."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import paddle

from ...flavor.pauses import give_way
from ...flavor.samples import BatchWatcher, default_names
from ...flavor.state import Trainee
from ...flavor.summary import parameter_counts
from ...options import Options
from ...tracking import ranks
from ...tracking.checkpoints import Checkpointer
from ...tracking.datasets import log_dataset
from ...tracking.models import log_trained
from ...tracking.optimizers import optimizer_params
from ...tracking.recorder import Recorder
from ..patching import FrontEnd, patch, start_recording

_NOT_PARAMS = ("model", "train_dataset", "val_dataset", "optimizer", "losses", "logger")
_thread = threading.local()


def _loss_params(losses: Mapping[str, Any]) -> dict[str, Any]:
    names = [type(loss).__name__ for loss in losses["types"]]
    return {"loss_name": ", ".join(names), "loss_coef": list(losses["coef"])}


class _Session:
    def __init__(self, recorder: Recorder, arguments: Mapping[str, Any]) -> None:
        self.recorder = recorder
        self._arguments = arguments
        self._trainee = Trainee.of(arguments["model"], arguments["optimizer"])
        self._batches = BatchWatcher(self._trainee.network)
        self._offset = 0 if arguments["resume_model"] else recorder.state.steps
        self._best: tuple[float, int] | None = None
        options = recorder.options.with_default_monitor("eval_miou", "max")
        self._checkpoints = Checkpointer(recorder, self._trainee, options)

        network = self._trainee.network
        params = {name: value for name, value in arguments.items() if name not in _NOT_PARAMS}
        params |= {"model_class": type(network).__name__, "world_size": ranks.world_size()}
        recorder.log_params(params | parameter_counts(network))
        with recorder.guard("the optimizer's settings"):
            recorder.log_params(optimizer_params(arguments["optimizer"]))
        with recorder.guard("the losses"):
            recorder.log_params(_loss_params(arguments["losses"]))
        recorder.expect_model()

    def on_iteration(self, loop: Mapping[str, Any]) -> None:
        give_way()
        recorder, step = self.recorder, self._offset + loop["iter"]
        recorder.state.steps = max(recorder.state.steps, step)
        recorder.progress = loop["iter"] - loop["start_iter"], loop["iters"] - loop["start_iter"]
        if self._batches.sample is None:
            for context, name in (("train", "train_dataset"), ("eval", "val_dataset")):
                log_dataset(
                    recorder, self._arguments[name], context, [loop["images"], loop["labels"]]
                )
        channels_last = getattr(self._trainee.network, "data_format", None) == "NHWC"
        # Training sees crops of one size; prediction gets whole images.
        sides = {(0, 1), (0, 2)} if channels_last else {(0, 2), (0, 3)}
        self._batches.see(
            default_names(self._trainee.network, 1), [loop["images"]], preferably_free=sides
        )

    def on_report(self, loop: Mapping[str, Any]) -> None:
        batch_cost = loop["avg_train_batch_cost"]
        metrics = {
            "loss": loop["avg_loss"],
            "lr": loop["lr"],
            "batch_cost": batch_cost,
            "reader_cost": loop["avg_train_reader_cost"],
            "samples_per_sec": loop["batch_cost_averager"].get_ips_average() * ranks.world_size(),
            "eta_seconds": loop["remain_iters"] * batch_cost,
            "epoch": loop["iter"] / loop["iters_per_epoch"],
        }
        if len(losses := loop["avg_loss_list"]) > 1:
            metrics |= {f"loss_{index}": loss for index, loss in enumerate(losses)}
        step = self._offset + loop["iter"]
        self.recorder.log_metrics(metrics, step, of_model=False)
        if self._checkpoints.is_due(step):
            self._checkpoints.after_step(metrics, step, None)

    def on_evaluation(self, loop: Mapping[str, Any], model: Any, result: Any) -> None:
        miou, accuracy, class_iou, _, kappa = result[:5]
        is_ema = model is loop.get("ema_model")
        scores = {"miou": miou, "acc": accuracy, "kappa": kappa}
        scores |= {f"iou_class_{index}": iou for index, iou in enumerate(class_iou)}
        metrics = {f"eval_{'ema_' * is_ema}{name}": value for name, value in scores.items()}
        step = self._offset + loop["iter"]
        leads = not is_ema and miou > (self._best[0] if self._best else -1)
        by_monitor = self.recorder.options.model_weights == "best"
        of_model = self._checkpoints.describes_model(metrics) if by_monitor else leads
        self.recorder.log_metrics(metrics, step, of_model=of_model)
        if leads:
            self._best = miou, step
        if not is_ema:
            self._checkpoints.after_epoch(metrics, step, None)
            self.recorder.save_position()
            self.recorder.evaluated()

    def complete(self) -> None:
        step = self._offset + self._arguments["iters"]
        self._checkpoints.conclude()
        weights = self._checkpoints.best_weights
        if self._best:
            self.recorder.log_metrics(
                {"best_value": self._best[0], "best_step": self._best[1]}, step
            )
            if weights is None:
                path = Path(self._arguments["save_dir"], "best_model", "model.pdparams")
                weights, step = paddle.load(str(path), return_numpy=True), self._best[1]
        step = self._checkpoints.best_at or step
        log_trained(
            self.recorder, self._trainee.network, self._batches.sample, step, weights=weights
        )


def _train(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with start_recording("paddleseg", options, axis="step") as recorder:
        session = None
        with recorder.guard("this training"):
            call = inspect.signature(original).bind(*args, **kwargs)
            call.apply_defaults()
            session = _thread.session = _Session(recorder, call.arguments)
        try:
            result = original(*args, **kwargs)
        finally:
            _thread.session = None
        with recorder.guard("the model"):
            if session:
                session.complete()
        return result


def _listen(module: Any, name: str, hear: Callable[..., None]) -> None:
    original = getattr(module, name)

    @functools.wraps(original)
    def listening(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if session := getattr(_thread, "session", None):
            with session.recorder.guard("PaddleSeg's metrics"):
                hear(session, sys._getframe(1).f_locals, args, result)
        return result

    setattr(module, name, listening)


def _forward_call(*args: Any, **kwargs: Any) -> Any:
    return globals()["_mlflow_patch_point"].train(*args, **kwargs)


def _reroute(module: Any) -> None:
    """Change the function itself, since scripts hold it from `from paddleseg.core import train`."""
    train = module.train
    original = FunctionType(train.__code__, train.__globals__, train.__name__, train.__defaults__)
    original.__kwdefaults__ = train.__kwdefaults__
    module._mlflow_patch_point = SimpleNamespace(train=original)
    train.__code__, train.__wrapped__ = _forward_call.__code__, original


def install(module: Any, front_end: FrontEnd) -> None:
    if not hasattr(module, "_mlflow_patch_point"):
        _reroute(module)
        _listen(module, "loss_computation", lambda session, loop, *_: session.on_iteration(loop))
        # Once in each logging interval, whether or not VisualDL is in use.
        _listen(
            module, "calculate_eta", lambda session, loop, args, result: session.on_report(loop)
        )
        _listen(
            module,
            "evaluate",
            lambda session, loop, args, result: session.on_evaluation(loop, args[0], result),
        )
    patch(module._mlflow_patch_point, "train", front_end, _train)
