"""Finds what a store has made of the things that have offline ids."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mlflow.entities import LoggedModel, ViewType
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.abstract_store import AbstractStore

from ..journal import offline_ids
from ..journal.offline_ids import KEY_TAG
from ..journal.reader import JournalError
from . import failures

# On a server without logged models, this tag and a model's key name the run's folder that has it.
MODEL_FOLDER_TAG = "mlflow.paddle.model."

_REFERENCE = re.compile(
    rf"{offline_ids.LOCATION.pattern}|(?P<scheme>models:/)?(?P<bare>{offline_ids.ID.pattern})"
)


class Found(NamedTuple):
    id: str | None  # None for a model that is a folder of its run
    location: str
    run_id: str | None


def key_filter(key: str, tag: str = KEY_TAG) -> str:
    if not key.isalnum():
        raise JournalError(f"{key!r} is not a valid key")
    return f"tags.`{tag}` = '{key}'"


def _experiments(store: AbstractStore, likely: str | None) -> Iterator[list[str]]:
    if likely is not None:
        yield [likely]
    token = None
    while True:
        page = store.search_experiments(max_results=100, page_token=token)
        if ids := [each.experiment_id for each in page if each.experiment_id != likely]:
            yield ids
        if not (token := page.token):
            return


def _search_runs(
    store: AbstractStore, query: str, view: int, likely: str | None = None
) -> StoredRun | None:
    found = (store.search_runs(ids, query, view, 1) for ids in _experiments(store, likely))
    return next((runs[0] for runs in found if runs), None)


def find_in_any_experiment(store: AbstractStore, tag: str, key: str) -> StoredRun | None:
    return _search_runs(store, key_filter(key, tag), ViewType.ACTIVE_ONLY)


def find_run(store: AbstractStore, run: str) -> StoredRun:
    """`run` is an id or a key: a run that waited in the spool was known by its key alone."""
    try:
        return store.get_run(run)
    except MlflowException as error:
        is_unknown = failures.is_missing(error) or error.error_code == "INVALID_PARAMETER_VALUE"
        if is_unknown and run.isalnum() and (found := find_in_any_experiment(store, KEY_TAG, run)):
            return found
        raise


class Ids:
    """`wait_for` is told of each offline id that the store lacks, and raises if it is to come."""

    def __init__(self, store: Callable[[], AbstractStore], wait_for: Callable[[str], None]) -> None:
        self._store = store
        self.wait_for = wait_for
        self.likely_experiment: str | None = None
        self._found: dict[str, Found] = {}
        self._experiments: dict[str, str] = {}

    def find(self, offline_id: str) -> Found | None:
        look_up = self._find_model if offline_id.startswith("m-") else self._find_run
        if offline_id not in self._found:
            if (found := look_up(offline_id)) is None:
                self.wait_for(offline_id)
                # What was to make it may have done so, and left the spool, since we looked.
                if (found := look_up(offline_id)) is None:
                    return None
            self._found[offline_id] = found
        return self._found[offline_id]

    def note(self, offline_id: str, found: Found) -> None:
        self._found[offline_id] = found

    def _find_run(self, key: str) -> Found | None:
        run = _search_runs(self._store(), key_filter(key), ViewType.ALL, self.likely_experiment)
        return Found(run.info.run_id, run.info.artifact_uri, run.info.run_id) if run else None

    def _find_model(self, offline_id: str) -> Found | None:
        store, key = self._store(), offline_id.removeprefix("m-")
        query = key_filter(key)
        try:
            for ids in _experiments(store, self.likely_experiment):
                models: list[LoggedModel] = store.search_logged_models(ids, query)
                if models:
                    model = models[0]
                    return Found(model.model_id, model.artifact_location, model.source_run_id)
        except MlflowException as error:
            if not failures.is_unknown_route(error):
                raise
            tag = MODEL_FOLDER_TAG + key
            if run := _search_runs(store, f"tags.`{tag}` != ''", ViewType.ALL):
                return Found(None, f"{run.info.artifact_uri}/{run.data.tags[tag]}", run.info.run_id)
        return None

    def experiment(self, name: str) -> str:
        """The id of the experiment of this name, which is made if need be."""
        if name not in self._experiments:
            store = self._store()
            if (experiment := store.get_experiment_by_name(name)) is None:
                self.wait_for(offline_ids.of_experiment(name))
                with failures.unless(failures.already_exists):
                    store.create_experiment(name)
                experiment = store.get_experiment_by_name(name)
            self._experiments[name] = experiment.experiment_id
        return self._experiments[name]

    def in_text(self, text: str) -> str:
        """Replace the offline ids that the store knows. Any other stays as it is."""
        if (name := offline_ids.experiment_name(text)) is not None:
            return self.experiment(name)
        if KEY_TAG in text or offline_ids.RUN_TAG in text:
            return text  # a search for the offline id itself
        return _REFERENCE.sub(self._replacement, text)

    def _replacement(self, match: re.Match[str]) -> str:
        if (found := self.find(match["id"] or match["bare"])) is None:
            return match[0]
        if match["id"] or (match["scheme"] and found.id is None):
            return found.location
        return (match["scheme"] or "") + (found.id or match["bare"])

    def in_values(self, values: dict[str, str]) -> dict[str, str]:
        """For tags or params."""
        ours = (KEY_TAG, offline_ids.RUN_TAG)
        return {key: text if key in ours else self.in_text(text) for key, text in values.items()}

    def in_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.in_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.in_json(item) for item in value]
        return self.in_text(value) if isinstance(value, str) else value
