"""A read is answered by the store, unless the copies are newer or the store does not answer."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from ... import offline
from ...delivery.failures import DependencyPending, is_unknown_route
from ...delivery.outage import NoAnswer
from ...journal import offline_ids
from ...runs.reader import metric_history
from ...upstream import callers, store_hooks
from ..local import answers
from ..local.answers import SEARCHES, NotHeld, runs_in
from ..local.copies import Copy, ExperimentCopy
from .request import Request
from .session import Session, reporter

Send = Callable[[Request, bool], Any]


def _warn_of_gaps(session: Session, method: str) -> None:
    reporter().warn(
        f"The store at {session.catalog.tracking_uri} is not in reach, so {method} returns only "
        "what this machine holds.",
        topic="partial answer",
    )


def _get(session: Session, request: Request, subjects: list[Copy], send: Send) -> Any:
    catalog, kind, given = session.catalog, request.what.kind, request.given
    is_choosing = store_hooks.is_choosing_experiment()
    try:
        is_offline = session.is_offline and not any(each.may_be_stale for each in subjects)
        if is_offline or any(each.waits() for each in subjects):
            with suppress(NotHeld):
                return answers.ANSWERS[kind](catalog, given)
            if is_choosing and session.is_offline:
                raise NoAnswer(session.health.why_away)
        found = send(request, True)
        with reporter().guard("a copy for use offline"):
            if kind == ("run", "get"):
                catalog.run(given["run_id"])  # so that an offline id goes on naming it
            catalog.note(found)
        return found
    except (NoAnswer, DependencyPending):
        with suppress(NotHeld):
            return answers.ANSWERS[kind](catalog, given)
        if kind == ("experiment", "find"):
            session.experiments_thought_absent.add(given["experiment_name"])
            return None  # so it is made offline, and `sync` uses the store's if there is one
        if kind == ("experiment", "get") and is_choosing:
            return ExperimentCopy("", str(given["experiment_id"])).as_experiment()
        raise


def _history(session: Session, request: Request, send: Send) -> Any:
    given, catalog = request.given, session.catalog
    run = catalog.runs.get(given["run_id"])
    if not (run and run.is_written_here):
        return send(request, True)
    stored = PagedList([], None)
    # The spool has all points only of a run that the store has yet to make.
    is_stored = run.stored_id is not None or any(each.was_removed() for each in run.journals)
    needs_store = is_stored and callers.is_scripts_question()
    if needs_store or not session.is_offline:
        with nullcontext() if needs_store else suppress(NoAnswer, DependencyPending):
            stored = send(request, True)
            if getattr(stored, "token", None) or given.get("page_token") or not run.waits():
                return stored
    return PagedList(metric_history(catalog, run, given["metric_key"], stored), None)


def _search(session: Session, request: Request, send: Send) -> Any:
    catalog, given, search = session.catalog, request.given, SEARCHES[request.what.subject]

    def held() -> list[Any]:
        return [entity for _, entity in search.candidates(catalog, given) if entity]

    # For each `runs:/` URI, MLflow searches the experiment for models that the run may not have.
    runs = runs_in(catalog, given) if request.what.subject == "model" else []
    is_own = [run.is_written_here for run in runs]
    # Only a script that has asked to run offline gets a part for the whole.
    needs_store = not (offline.covers_script() or runs) and callers.is_scripts_question()
    copies: list[Copy] = [*runs] or [
        copy for copy, entity in search.candidates(catalog, given) if entity
    ]
    is_enough = all(is_own) and any(not copy.may_be_stale for copy in copies)
    if needs_store or not (session.is_offline and is_enough):
        try:
            return search.merge(catalog, send(request, True), given)
        except MlflowException as error:
            if not (runs and is_unknown_route(error)):
                raise
            return PagedList([], None)  # a server without logged models
        except (NoAnswer, DependencyPending):
            if needs_store or not (any(is_own) or held() or request.mentions_offline_ids()):
                raise
    if not (offline.is_forced() or runs):
        _warn_of_gaps(session, request.method)
    if "run_id" in (text := given.get("filter_string") or "") and offline_ids.RUN_TAG not in text:
        text = offline_ids.ID.sub(
            lambda found: getattr(catalog.owner(found[0]), "id", found[0]), text
        )
        given = given | {"filter_string": text}
    return search.page(search.matching(held(), given), given)


def perform(session: Session, request: Request, subjects: list[Copy], send: Send) -> Any:
    """Raises `NoAnswer` or `DependencyPending` for what only the store has."""
    if request.what.action == "search":
        return _search(session, request, send)
    if request.what.kind in answers.ANSWERS:
        return _get(session, request, subjects, send)
    return _history(session, request, send)
