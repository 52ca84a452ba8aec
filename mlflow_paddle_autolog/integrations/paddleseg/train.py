"""`paddleseg.core.train`, which has no hooks: we listen where it reports its progress."""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ...faults import Reporter
from ...model.facts import Description
from ...model.state import TrainState
from ...options import Options, options_in_force
from ...patching import Patch
from ...reports.segmentation import ClassScores
from ...training import Training
from ..front_end import FrontEnd
from . import configs, snapshot
from .snapshot import Snapshot

_NOT_PARAMS = ("model", "train_dataset", "val_dataset", "optimizer", "losses", "logger")
_MONITOR = "eval_miou", "max"


def _find_hooks(module: ModuleType, loop: CodeType, warn: Callable[[str], None]) -> dict[str, Any]:
    """The functions to listen to, each with its owner. One warning names those that are missing."""
    # The loop calls these whatever the network, and with or without VisualDL or a profiler.
    owners = {
        "add_profiler_step": getattr(module, "train_profiler", None),  # in each iteration
        "calculate_eta": module,  # in each logging interval
        "evaluate": module,
    }
    found = {n: owner for n, owner in owners.items() if n in loop.co_names and hasattr(owner, n)}
    if missing := [f"`{name}`" for name in owners if name not in found]:
        warn(
            f"This version of paddleseg.core.train does not call {' or '.join(missing)}, which "
            "autologging listens to. Training is unaffected, but "
            f"{'its log may be incomplete' if found else 'only its settings are logged'}."
        )
    return found


class _Session:
    def __init__(
        self,
        training: Training,
        arguments: Mapping[str, Any],
        loop: CodeType,
        *,
        sees_batches: bool,
    ) -> None:
        self._training, self._arguments, self._loop = training, arguments, loop
        self._has_begun = False
        self._best = training.follow_best(*_MONITOR)
        network = TrainState.of(arguments["model"]).network
        # Training sees crops of one size; prediction gets whole images.
        channels_last = getattr(network, "data_format", None) == "NHWC"
        self._sides = {(0, 1), (0, 2)} if channels_last else {(0, 2), (0, 3)}
        params = {name: value for name, value in arguments.items() if name not in _NOT_PARAMS}
        params["model_class"] = type(network).__name__
        with training.guard("the losses"):
            losses = arguments["losses"]
            params["loss_name"] = ", ".join(type(loss).__name__ for loss in losses["types"])
            params["loss_coef"] = list(losses["coef"])
        with training.guard("PaddleSeg's config"):
            if config := configs.behind(arguments):
                training.log_config(config)
                params["config"] = config  # apart, since `train` may be given other `iters`, say
        optimizer = arguments["optimizer"]
        training.begin(params, network, optimizer, monitor=_MONITOR, expects_model=sees_batches)
        is_multilabel = (arguments.get("test_config") or {}).get("use_multilabel")
        task = "multilabel-segmentation" if is_multilabel else "segmentation"
        training.describe(Description(task))

    def hear(self, name: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Stands in for each of the functions that the loop calls."""
        is_ours = threading.current_thread() is self._training.thread
        if is_ours and name == "evaluate":
            self._training.begin_evaluation()
        result = original(*args, **kwargs)
        if is_ours:
            with self._training.guard("PaddleSeg's metrics"):
                if loop := snapshot.take(self._loop, with_report=name == "calculate_eta"):
                    self._on_iteration(loop)
                    if loop.report:
                        self._training.report(loop.report, loop.iteration)
                    elif name == "evaluate":
                        self._on_evaluation(result, is_averaged=args[0] is loop.averaged_model)
        return result

    def _on_iteration(self, loop: Snapshot) -> None:
        training = self._training
        if not self._has_begun:
            self._has_begun = True
            training.number_steps(
                counts_from=1,
                resumed_at=loop.resumed_at,
                total=loop.last_iteration,
                interval=self._arguments.get("log_iters"),
            )
            for context, name in (("train", "train_dataset"), ("eval", "val_dataset")):
                training.log_dataset(self._arguments[name], context, [loop.images, loop.labels])
        training.advance(loop.iteration)
        training.see_batch([loop.images], preferably_free=self._sides)

    def _on_evaluation(self, result: tuple[Any, ...], *, is_averaged: bool) -> None:
        miou, accuracy, class_iou, class_precision, kappa = result[:5]
        scores = {"miou": miou, "acc": accuracy, "kappa": kappa}
        scores |= {f"iou_class_{index}": iou for index, iou in enumerate(class_iou)}
        named = {f"eval_{'ema_' * is_averaged}{name}": value for name, value in scores.items()}
        if is_averaged:
            self._training.evaluation_of_other_weights(named)
        else:
            self._training.evaluation(
                named, report=ClassScores(iou=class_iou, precision=class_precision)
            )

    def complete(self) -> None:
        weights = None
        if self._best.at is not None:
            self._training.summary({"best_value": self._best.score, "best_step": self._best.at})
            weights = Path(self._arguments["save_dir"], "best_model", "model.pdparams")
        self._training.complete(best_weights=weights)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    loop = inspect.unwrap(module.train).__code__

    def train(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with Training("paddleseg", options) as training, ExitStack() as patches:
            session = None
            with training.guard("this training"):
                call = inspect.signature(original).bind(*args, **kwargs)
                call.apply_defaults()
                hooks = _find_hooks(module, loop, training.warn)
                session = _Session(training, call.arguments, loop, sees_batches=bool(hooks))
                for name, owner in hooks.items():
                    patches.enter_context(Patch(owner, name, partial(session.hear, name)))
            result = original(*args, **kwargs)
            with training.guard("the model"):
                if session and hooks:
                    session.complete()
            return result

    front_end.patch_function(module.train, train)
    # PaddleSeg has imported its builder by now, unless it is too old to have one.
    builders, options = sys.modules.get("paddleseg.cvlibs.builder"), options_in_force()
    if builders and options:
        with Reporter(options.silent).guard("PaddleSeg's config"):
            configs.follow(builders.SegBuilder, front_end)
