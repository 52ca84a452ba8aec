"""One call to a store's method, and the operations of a journal that a write becomes."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any

from mlflow.entities import Metric, Param, RunStatus, RunTag

from ...delivery.versions import VERSIONS_TAG
from ...journal import methods, offline_ids
from ...journal import operations as ops
from ...journal.methods import METHODS, UNKNOWN, Method
from ..local.catalog import Catalog
from ..local.copies import RunCopy
from ..local.owners import warn_of_moved


@cache
def _parameters(interface: type, method: str) -> list[str]:
    if not hasattr(interface, method):
        return METHODS[method].parameters.split()
    return list(inspect.signature(getattr(interface, method)).parameters)[1:]


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """`value` with each text in it changed. If none changes, the very same object."""
    if isinstance(value, str):
        return change(value) if offline_ids.are_in(value) else value
    if isinstance(value, (list, tuple)):
        items = [_with_texts(item, change) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    is_entity = type(value).__module__.startswith("mlflow.entities") and hasattr(value, "__dict__")
    if is_entity and getattr(value, "key", None) not in (offline_ids.KEY_TAG, offline_ids.RUN_TAG):
        fields = vars(value)
        if (changed := _with_texts(old := list(fields.values()), change)) is not old:
            value = copy.copy(value)
            vars(value).update(zip(fields, changed, strict=True))
    return value


@dataclass(frozen=True)
class Request:
    method: str
    given: dict[str, Any]
    positional: tuple[str, ...]  # stores do not all name their parameters alike

    @classmethod
    def of(cls, interface: type, method: str, args: tuple[Any, ...], kwargs: Any) -> "Request":
        names = _parameters(interface, method)
        names = [*names, *map(str, range(len(names), len(args)))][: len(args)]
        return cls(method, dict(zip(names, args, strict=True)) | kwargs, tuple(names))

    @property
    def what(self) -> Method:
        return METHODS.get(self.method.removesuffix("_async"), UNKNOWN)

    def having(self, **changes: Any) -> "Request":
        return replace(self, given=self.given | changes)

    def with_ids(self, change: Callable[[str], str]) -> "Request":
        """`change` gets each text that holds an offline id."""
        return self.having(**{k: _with_texts(value, change) for k, value in self.given.items()})

    def mentions_offline_ids(self) -> bool:
        values = list(self.given.values())
        return _with_texts(values, lambda text: "") is not values

    def made_on(self, store: Any) -> Any:
        kwargs = {k: value for k, value in self.given.items() if k not in self.positional}
        return getattr(store, self.method)(
            *(self.given[name] for name in self.positional), **kwargs
        )


def batch_of(request: Request) -> tuple[list[Metric], list[Param], list[RunTag]]:
    singles = request.given.keys() & {"metric", "param", "tag"}
    given = {f"{single}s": [request.given[single]] for single in singles} or request.given
    metrics, params, tags = (list(given.get(name) or ()) for name in ("metrics", "params", "tags"))
    return metrics, params, tags


def _with_params_placed(request: Request, run: RunCopy, warn: Callable[..., None]) -> Request:
    params = batch_of(request)[1]
    placed = [Param(run.params.key_for(p.key, str(p.value)), p.value) for p in params]
    if moved := [old.key for old, new in zip(params, placed, strict=True) if old.key != new.key]:
        warn(
            f"Autologging has already logged other values for the params {moved}, so the script's "
            f"are logged under {ops.SCRIPT_PREFIX}<key>.",
            topic="script params",
        )
        is_single = "param" in request.given
        return request.having(param=placed[0]) if is_single else request.having(params=placed)
    return request


def _key_of(metric: Metric, run: RunCopy) -> str:
    # `log_model` logs the run's points once more, with the id of its new model.
    is_repeat = metric.model_id and int(metric.timestamp) <= run.time_of_latest(metric.key)
    return metric.key if is_repeat else run.metric_owners.key_for(metric.key, "script")


def _with_metrics_placed(request: Request, run: RunCopy, warn: Callable[..., None]) -> Request:
    metrics = batch_of(request)[0]
    keys = [_key_of(metric, run) for metric in metrics]
    if moved := {old.key for old, key in zip(metrics, keys, strict=True) if old.key != key}:
        warn_of_moved(moved, warn)
        placed = [
            Metric(**dict(old) | {"key": key}) for old, key in zip(metrics, keys, strict=True)
        ]
        is_single = "metric" in request.given
        return request.having(metric=placed[0]) if is_single else request.having(metrics=placed)
    return request


def with_keys_placed(request: Request, run: RunCopy, warn: Callable[..., None]) -> Request:
    """Move the params and metrics whose keys autologging has taken out of its way."""
    return _with_metrics_placed(_with_params_placed(request, run, warn), run, warn)


def _place(metric: Metric) -> tuple[Any, ...]:
    dataset = [metric.dataset_name, metric.dataset_digest] if metric.dataset_name else None
    model = offline_ids.model_key(metric.model_id) if metric.model_id else None
    return int(metric.timestamp), int(metric.step or 0), model, dataset


def _points(metrics: list[Metric]) -> list[ops.Operation]:
    found: list[ops.Operation] = []
    for (time, step, model, dataset), group in groupby(metrics, _place):
        values: dict[str, float] | None = None
        for metric in group:
            if values is None or metric.key in values:
                values = {}
                found.append(
                    ops.Points(time=time, step=step, values=values, model=model, dataset=dataset)
                )
            values[metric.key] = float(metric.value)
    return found


def of_batch(
    metrics: list[Metric], params: list[Param], tags: list[RunTag], now: int
) -> list[ops.Operation]:
    found: list[ops.Operation] = []
    if params:
        values = {param.key: str(param.value) for param in params}
        found.append(ops.Params(time=now, values=values, fit=1, by_script=True))
    if tags:
        found.append(ops.Tags(time=now, values={tag.key: str(tag.value) for tag in tags}))
    return found + _points(metrics)


def _of_update(given: dict[str, Any], run: RunCopy, now: int) -> list[ops.Operation]:
    found: list[ops.Operation] = []
    if name := given.get("run_name"):
        found.append(ops.Tags(time=now, values={"mlflow.runName": name}))
    if given.get("run_status") is not None:
        status = RunStatus.to_string(given["run_status"])
        ended = None if status == "RUNNING" else given.get("end_time") or run.end_time
        found.append(ops.Status(time=ended or now, status=status, by_script=True))
    return found


def _of_version(given: dict[str, Any], now: int, key: str | None) -> ops.Register:
    source = given["source"]
    is_model = source.startswith("models:/m-") and source.count("/") == 1
    model_id = given.get("model_id") or (source.removeprefix("models:/") if is_model else None)
    return ops.Register(
        time=now,
        name=given["name"],
        model=offline_ids.model_key(model_id) if model_id else None,
        uri=None if model_id else source,
        run_id=given.get("run_id"),
        tags={tag.key: tag.value for tag in given.get("tags") or ()},
        description=given.get("description"),
        key=key,
    )


def _of_call(catalog: Catalog, request: Request, now: int, makes: str | None) -> ops.Call:
    names = request.what.parameters.split()
    given = {name: request.given[name] for name in names if name in request.given}
    if "version" in given:
        versions = catalog.registered_model(given["name"]).versions
        version = versions.get(number := str(given["version"]))
        given["version"] = version.reference if version else number
    if request.what.kind == (
        "model",
        "set tags",
    ):  # delivery lists the versions, as finally numbered
        given["tags"] = [tag for tag in given["tags"] if tag.key != VERSIONS_TAG]
    arguments = {name: methods.encode(value) for name, value in given.items()}
    return ops.Call(time=now, method=request.method, arguments=arguments, offline_id=makes)


def operations_of(
    catalog: Catalog, request: Request, now: int, makes: str | None = None
) -> list[ops.Operation]:
    """For any write but a run's creation. `makes` is the offline id or key of what it creates."""
    kind, given = request.what.kind, request.given
    if kind == ("run", "log"):
        return of_batch(*batch_of(request), now)
    if kind == ("run", "update"):
        return _of_update(given, catalog.run(given["run_id"]), now)
    if kind == ("version", "create"):
        return [_of_version(given, now, makes)]
    return [_of_call(catalog, request, now, makes)]
