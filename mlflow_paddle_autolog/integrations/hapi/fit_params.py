"""The params of a `fit`."""

from collections.abc import Mapping
from typing import Any

from ...internals import paddle_hapi


def name_of(loss: Any) -> str:
    return getattr(loss, "__name__", None) or type(loss).__name__


def batch_size_of(loader: Any) -> int | None:
    sampler = getattr(loader, "batch_sampler", None)
    return getattr(sampler, "batch_size", None) or getattr(loader, "batch_size", None)


def fit_params(model: Any, fit: Mapping[str, Any]) -> dict[str, Any]:
    """From the loaders, since `fit` ignores its own arguments when it is given a `DataLoader`."""
    loader = fit.get("train_loader")
    sampler = getattr(loader, "batch_sampler", None)
    draws_at_random = "Random" in type(getattr(sampler, "sampler", None)).__name__
    loss = paddle_hapi.loss_of(model)
    params = {
        **{n: fit.get(n) for n in ("epochs", "eval_freq", "accumulate_grad_batches", "num_iters")},
        "batch_size": batch_size_of(loader),
        "eval_batch_size": batch_size_of(fit.get("eval_loader")),
        "shuffle": draws_at_random or getattr(sampler, "shuffle", None),
        "drop_last": getattr(sampler, "drop_last", None),
        "num_workers": getattr(loader, "num_workers", None),
        "loss_name": None if loss is None else name_of(loss),
        "amp_level": paddle_hapi.amp_level_of(model),
    }
    return {name: value for name, value in params.items() if value is not None}
