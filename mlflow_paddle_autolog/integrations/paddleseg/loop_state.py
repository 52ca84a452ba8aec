"""The variables of PaddleSeg's running loop. Nothing else reads its frame."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import paddle

from ... import ranks
from ...upstream.callers import nearest_caller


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


def take(loop: CodeType, *, with_report: bool) -> LoopState | None:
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
