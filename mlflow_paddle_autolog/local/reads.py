"""Answers a store's reads from the copies."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar

from mlflow.entities import Metric
from mlflow.store.entities import PagedList

from ..journal import offline_ids
from ..journal import operations as ops
from ..journal.reader import Journal
from .catalog import Catalog
from .copies import ArtifactOwner, RunCopy, as_metric
from .registry import RegisteredCopy, Version

T = TypeVar("T")
Owner = TypeVar("Owner", bound=ArtifactOwner)
Given = Mapping[str, Any]


class NotHeld(Exception):
    """Only the store can answer."""


def _held(found: T | None) -> T:
    if found is None:
        raise NotHeld
    return found


def _known(copy: Owner | None) -> Owner:
    return _held(copy if copy and copy.is_known else None)


def _experiment(catalog: Catalog, identifier: str) -> Any:
    is_offline_id = offline_ids.experiment_name(identifier) is not None
    copy = catalog.experiment(identifier) if is_offline_id else catalog.experiments.get(identifier)
    return _held(copy if copy and copy.name else None).as_experiment()


def _model(catalog: Catalog, given: Given) -> Any:
    copy = _known(catalog.models.get(given["model_id"]))
    return _held(None if copy.is_deleted and not given.get("allow_deleted") else copy).as_model()


@lru_cache(maxsize=1)  # `log_model` asks for each metric in turn
def _points_by_key(journals: tuple[tuple[Journal, int], ...]) -> dict[str, list[ops.Points]]:
    found: dict[str, list[ops.Points]] = {}
    for journal, _ in journals:
        for points in journal.operations():
            if not isinstance(points, ops.Points):
                continue
            for key in points.values:
                found.setdefault(key, []).append(points)
    return found


def history(catalog: Catalog, run: RunCopy, key: str) -> PagedList[Metric]:
    """The points that are in the spool. One that was also logged to a model counts once."""
    found: dict[tuple[int, int, str], Metric] = {}
    for points in _points_by_key(tuple((j, j.length()) for j in run.journals)).get(key, ()):
        model_id = catalog.model(offline_ids.of_model(points.model)).id if points.model else None
        metric = as_metric(key, points, run.id, model_id)
        found.setdefault((metric.timestamp, metric.step, repr(metric.value)), metric)
    return PagedList(list(found.values()), None)


def mark_repeats(catalog: Catalog, run: RunCopy, operations: list[ops.Operation]) -> None:
    """`log_model` logs points of the run once more, with the id of its new model."""

    @cache
    def places(key: str) -> set[tuple[int, int]]:
        return {(point.timestamp, point.step) for point in history(catalog, run, key)}

    for points in operations:
        if isinstance(points, ops.Points) and points.model:
            is_older = points.time <= catalog.model(offline_ids.of_model(points.model)).created
            place = points.time, points.step
            points.again = is_older and all(place in places(key) for key in points.values)


def _registered(catalog: Catalog, given: Given) -> RegisteredCopy:
    return _held(catalog.registered.get(given["name"]))


def _version(catalog: Catalog, given: Given) -> Version:
    copy = _registered(catalog, given)
    number = copy.aliases.get(given["alias"]) if "alias" in given else given["version"]
    return _held(copy.versions.get(str(number)))


def _model_version(catalog: Catalog, given: Given) -> Any:
    return _registered(catalog, given).as_version(_version(catalog, given))


def _download_uri(catalog: Catalog, given: Given) -> str:
    version = _version(catalog, given)
    if version.model:
        return _known(version.model).location
    return _held(version.source if version.is_provisional else None)


def _latest_versions(catalog: Catalog, given: Given) -> Any:
    copy = _registered(catalog, given)
    # Of the registry's own versions, a later one than any that the script has seen may exist.
    _held(next((each for each in copy.versions.values() if each.is_provisional), None))
    return copy.latest_versions(given.get("stages"))


ANSWERS: dict[str, Callable[[Catalog, Given], Any]] = {
    "get_run": lambda catalog, given: _known(catalog.runs.get(given["run_id"])).as_run(),
    "get_experiment": lambda catalog, given: _experiment(catalog, str(given["experiment_id"])),
    "get_experiment_by_name": lambda catalog, given: _held(
        catalog.experiments.get(offline_ids.of_experiment(given["experiment_name"]))
    ).as_experiment(),
    "get_logged_model": _model,
    "get_registered_model": lambda *both: _registered(*both).as_registered_model(),
    "get_model_version": _model_version,
    "get_model_version_by_alias": _model_version,
    "get_model_version_download_uri": _download_uri,
    "get_latest_versions": _latest_versions,
}
