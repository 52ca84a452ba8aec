"""Answers a store's reads from the copies. Searches use MLflow's own filters and orders."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from mlflow.entities import LifecycleStage, ViewType
from mlflow.store.entities import PagedList
from mlflow.utils import search_utils

from ...journal import offline_ids
from .catalog import Catalog
from .copies import ArtifactOwner, Copy, RunCopy
from .registry import RegisteredCopy, Version

T = TypeVar("T")
Owner = TypeVar("Owner", bound=ArtifactOwner)
Given = Mapping[str, Any]
Candidates = Iterator[tuple[Copy, Any]]  # each with its entity, or None if that is not in view
_is_own = attrgetter("is_written_here")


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


def _is_in_view(stage: str, view: int | None) -> bool:
    return LifecycleStage.matches_view_type(view or ViewType.ACTIVE_ONLY, stage)


def _in_experiments(catalog: Catalog, copies: Mapping[str, Any], given: Given) -> list[Any]:
    wanted = {catalog.experiments.get(str(each)) for each in given["experiment_ids"]}
    distinct = dict.fromkeys(list(copies.values()))
    return [copy for copy in distinct if copy.is_known and copy.experiment in wanted]


def runs_in(catalog: Catalog, given: Given) -> list[RunCopy]:
    """Those of the experiments that a search covers."""
    return _in_experiments(catalog, catalog.runs, given)


def _runs(catalog: Catalog, given: Given) -> Candidates:
    for copy in filter(_is_own, runs_in(catalog, given)):
        run = copy.as_run()
        yield copy, run if _is_in_view(run.info.lifecycle_stage, given["run_view_type"]) else None


def _models(catalog: Catalog, given: Given) -> Candidates:
    for copy in filter(_is_own, _in_experiments(catalog, catalog.models, given)):
        yield copy, None if copy.is_deleted else copy.as_model()


def _experiments(catalog: Catalog, given: Given) -> Candidates:
    for copy in dict.fromkeys(list(catalog.experiments.values())):
        if copy.name and _is_in_view(copy.stage, given.get("view_type")):
            yield copy, copy.as_experiment()


def _registered_models(catalog: Catalog, given: Given) -> Candidates:
    return ((copy, copy.as_registered_model()) for copy in list(catalog.registered.values()))


def _versions(catalog: Catalog, given: Given) -> Candidates:
    return ((copy, copy.as_version(version)) for copy, version in catalog.versions())


class Search(NamedTuple):
    candidates: Callable[[Catalog, Given], Candidates]
    helper: Any
    identity: Callable[[Catalog, Any], object]  # the same for an entity and for its copy's

    def matching(self, found: list[Any], given: Given) -> list[Any]:
        if self.helper is search_utils.SearchLoggedModelsUtils:
            datasets = filter(None, [given.get("datasets")])  # MLflow 3.1 takes none
            return self.helper.filter_logged_models(found, given.get("filter_string"), *datasets)
        return self.helper.filter(found, given.get("filter_string"))

    def page(self, found: list[Any], given: Given) -> PagedList[Any]:
        ordered = self.helper.sort(found, given.get("order_by") or [])
        size = given.get("max_results") or len(ordered)
        return PagedList(*search_utils.SearchUtils.paginate(ordered, given.get("page_token"), size))

    def merge(self, catalog: Catalog, reply: PagedList[Any], given: Given) -> PagedList[Any]:
        """The store's page, with what still waits in the spool in the place of its older state."""
        waiting = [pair for pair in self.candidates(catalog, given) if pair[0].waits()]
        if not waiting:
            return reply
        held = [entity for _, entity in waiting if entity]
        replaced = {copy for copy, _ in waiting} | {self.identity(catalog, each) for each in held}
        found = [each for each in reply if self.identity(catalog, each) not in replaced]
        if not given.get("page_token"):
            found = self.helper.sort(
                found + self.matching(held, given), given.get("order_by") or []
            )
        return PagedList(found, reply.token)


def _as_copy(catalog: Catalog, entity: Any) -> object:
    return catalog.held_as(entity) or catalog.owner(
        entity.info.run_id if hasattr(entity, "info") else entity.model_id
    )


SEARCHES = {  # by subject
    "run": Search(_runs, search_utils.SearchUtils, _as_copy),
    "model": Search(_models, search_utils.SearchLoggedModelsUtils, _as_copy),
    "experiment": Search(
        _experiments, search_utils.SearchExperimentsUtils, lambda _, each: each.name
    ),
    "registered model": Search(
        _registered_models, search_utils.SearchModelUtils, lambda _, each: each.name
    ),
    "version": Search(
        _versions,
        search_utils.SearchModelVersionUtils,
        lambda _, each: (each.name, str(each.version)),
    ),
}
