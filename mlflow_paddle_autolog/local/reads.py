"""Answers a store's reads from the copies."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..journal import offline_ids
from .catalog import Catalog
from .copies import ArtifactOwner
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


ANSWERS: dict[tuple[str, str], Callable[[Catalog, Given], Any]] = {
    ("run", "get"): lambda catalog, given: _known(catalog.runs.get(given["run_id"])).as_run(),
    ("experiment", "get"): lambda catalog, given: _experiment(catalog, str(given["experiment_id"])),
    ("experiment", "find"): lambda catalog, given: _held(
        catalog.experiments.get(offline_ids.of_experiment(given["experiment_name"]))
    ).as_experiment(),
    ("model", "get"): _model,
    ("registered model", "get"): lambda *both: _registered(*both).as_registered_model(),
    ("version", "get"): _model_version,
    ("version", "locate"): _download_uri,
    ("version", "list latest"): _latest_versions,
}
