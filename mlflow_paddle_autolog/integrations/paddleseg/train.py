"""`paddleseg.core.train`, which has no hooks: we listen where it reports its progress."""

import gc
import inspect
import numbers
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import paddle

from ... import ranks
from ...faults import Reporter
from ...model.facts import Description
from ...model.state import TrainState
from ...options import options_in_force
from ...training import Result, Rule
from ...upstream.callers import nearest_caller
from ..adapter import Adapter, Function
from ..evaluations import Evaluation
from ..front_end import FrontEnd
from .evaluation import AreaListener

# Each is both a cached property of `SegBuilder` and an argument of `train`.
_PARTS = ("model", "train_dataset", "optimizer")

# By the part's id, while it lives: a data set need not be hashable. Outlasts the patches.
_configs: dict[int, Any] = {}
_NOT_PARAMS = ("model", "train_dataset", "val_dataset", "optimizer", "losses", "logger")


class UnknownLoop(Exception):
    """This version of PaddleSeg has other variables than those that we know."""


@dataclass(frozen=True)
class LoopState:
    iteration: int  # from 1
    resumed_at: int
    last_iteration: int
    images: paddle.Tensor
    labels: paddle.Tensor
    averaged_model: paddle.nn.Layer | None
    report: dict[str, float] | None  # the metrics of the logging interval that has just ended


def _checked(variables: Mapping[str, Any], name: str, kind: type) -> Any:
    if not isinstance(value := variables.get(name), kind):
        found = f"a {type(value).__name__}" if name in variables else "missing"
        raise UnknownLoop(f"the variable `{name}` of paddleseg.core.train is {found}")
    return value


def _number(variables: Mapping[str, Any], name: str) -> float:
    return float(_checked(variables, name, numbers.Real))


def _report(variables: Mapping[str, Any], iterations_left: int, epoch: float) -> dict[str, float]:
    loss, losses = _number(variables, "avg_loss"), _checked(variables, "avg_loss_list", list)
    metrics = {
        "loss": loss,
        "lr": _number(variables, "lr"),
        "batch_cost": (batch_cost := _number(variables, "avg_train_batch_cost")),
        "reader_cost": _number(variables, "avg_train_reader_cost"),
        "samples_per_sec": variables["batch_cost_averager"].get_ips_average() * ranks.world_size(),
        "eta_seconds": iterations_left * batch_cost,
        "epoch": epoch,
    }
    if len(losses) > 1:
        metrics |= {f"loss_{index}": each for index, each in enumerate(losses)}
    return metrics


def read_loop(loop: CodeType, *, with_report: bool) -> LoopState | None:
    """Read the loop that is calling us. None if the caller is some other code."""
    if (frame := nearest_caller(lambda each: each.f_code is loop)) is None:
        return None
    variables = frame.f_locals
    iteration, resumed_at, last_iteration, per_epoch = (
        int(_checked(variables, name, numbers.Real))
        for name in ("iter", "start_iter", "iters", "iters_per_epoch")
    )
    left = last_iteration - iteration
    return LoopState(
        iteration=iteration,
        resumed_at=resumed_at,
        last_iteration=last_iteration,
        images=_checked(variables, "images", paddle.Tensor),
        labels=_checked(variables, "labels", paddle.Tensor),
        averaged_model=variables.get("ema_model"),
        report=_report(variables, left, iteration / per_epoch) if with_report else None,
    )


def _remember(part: object, config: Any) -> None:
    if id(part) not in _configs:
        weakref.finalize(part, _configs.pop, id(part), None)
    _configs[id(part)] = config


def _build(original: Callable[[Any], Any], builder: Any) -> Any:
    part = original(builder)
    if options := options_in_force():
        with Reporter(options.silent).guard("PaddleSeg's config"):
            _remember(part, builder.config)
    return part


def _instances(kind: type[Any]) -> Iterator[Any]:
    yield from (each for each in gc.get_referrers(kind) if type(each) is kind)
    for subclass in kind.__subclasses__():
        yield from _instances(subclass)


def follow_configs(builder_class: type, front_end: FrontEnd) -> None:
    """Note what builders build from now on, and what those that exist have built already."""
    for name in _PARTS:
        front_end.wrap(vars(builder_class)[name], "func", _build)
    for builder in _instances(builder_class):
        built = vars(builder)  # asking the builder itself would build the part
        for name in built.keys() & _PARTS:
            _remember(built[name], builder.config)


def config_behind(arguments: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The settings of the config that built all the parts among `train`'s arguments, if one did."""
    first, *others = (_configs.get(id(arguments[name])) for name in _PARTS)
    return first.dic if first is not None and all(each is first for each in others) else None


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


class PaddleSegAdapter(Adapter):
    def attach(self) -> None:
        training, arguments = self.training, self.arguments
        module = sys.modules["paddleseg.core.train"]
        self._loop = inspect.unwrap(module.train).__code__
        self._hooks = _find_hooks(module, self._loop, training.warn)
        self._has_begun = self._has_evaluated = False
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
        config = None
        with training.guard("PaddleSeg's config"):
            if config := config_behind(arguments):
                params["config"] = config  # apart, since `train` may be given other `iters`, say
        self._data = {"train": arguments["train_dataset"], "eval": arguments["val_dataset"]}
        training.begin(
            *(params, network, arguments["optimizer"]),
            config=config,
            data=self._data,
            rule=Rule("eval_miou", "max"),
            ends_with_best=True,
            expects_model=bool(self._hooks),
        )
        is_multilabel = (arguments.get("test_config") or {}).get("use_multilabel")
        task = "multilabel-segmentation" if is_multilabel else "segmentation"
        training.describe(Description(task))
        for name, owner in self._hooks.items():
            self.patch(owner, name, partial(self._hear, name))

    def _hear(self, name: str, original: Function, *args: Any, **kwargs: Any) -> Any:
        """Stands in for each of the functions that the loop calls."""
        with ExitStack() as patches:
            if listener := AreaListener(self.training, patches) if name == "evaluate" else None:
                self.training.begin_evaluation()
            result = original(*args, **kwargs)
        with self.training.guard("PaddleSeg's metrics"):
            if loop := read_loop(self._loop, with_report=name == "calculate_eta"):
                self._on_iteration(loop)
                if listener:
                    is_averaged = args[0] is loop.averaged_model
                    self._on_evaluation(listener.evaluation(result), is_averaged=is_averaged)
        return result

    def _on_iteration(self, loop: LoopState) -> None:
        training = self.training
        if not self._has_begun:
            self._has_begun = True
            training.number_steps(
                counts_from=1,
                resumed_at=loop.resumed_at,
                total=loop.last_iteration,
                interval=self.arguments.get("log_iters"),
            )
            for context, data in self._data.items():
                training.log_dataset(data, context, [loop.images, loop.labels])
        training.log_step(loop.report or {}, loop.iteration)
        training.see_batch([loop.images], preferably_free=self._sides)

    def _on_evaluation(self, found: Evaluation, *, is_averaged: bool) -> None:
        named = {f"eval_{'ema_' * is_averaged}{name}": v for name, v in found.scores.items()}
        whose: Any = "other" if is_averaged else "present"
        self.training.log_eval(named, whose=whose, report=found.report)
        self._has_evaluated = True

    def result(self) -> Result | None:
        best = Path(self.arguments["save_dir"], "best_model", "model.pdparams")
        return Result(weights=best if self._has_evaluated else None) if self._hooks else None


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.record_function(module.train, PaddleSegAdapter)
    # PaddleSeg has imported its builder by now, unless it is too old to have one.
    builders, options = sys.modules.get("paddleseg.cvlibs.builder"), options_in_force()
    if builders and options:
        with Reporter(options.silent).guard("PaddleSeg's config"):
            follow_configs(builders.SegBuilder, front_end)
