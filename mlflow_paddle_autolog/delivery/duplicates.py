"""Removes the runs and models that a slow server made after we had given up and asked again."""

from functools import partial

from mlflow.entities import LoggedModelStatus, ViewType
from mlflow.entities import Run as StoredRun

from ..journal.offline_ids import KEY_TAG
from . import failures
from .destination import Destination
from .ids import key_filter

_MOST = 100


def _is_unused_copy(to: Destination, run: StoredRun) -> bool:
    info, data = run.info, run.data
    is_copy = info.run_id != to.run_id and info.start_time == to.header.start_time
    return is_copy and info.status == "RUNNING" and not (data.metrics or data.params)


def _remove_runs(to: Destination) -> None:
    where, query = [to.progress.experiment_id], key_filter(to.header.run_key)
    search = partial(to.store.search_runs, where, query, ViewType.ACTIVE_ONLY, _MOST)
    for run in to.retries.once("duplicate runs", search):
        if _is_unused_copy(to, run):
            # The run's next journal may look for the key, and among deleted runs too.
            with failures.unless(failures.is_missing):
                to.store.delete_tag(run.info.run_id, KEY_TAG)
            to.store.delete_run(run.info.run_id)


def _remove_models(to: Destination, key: str, model_id: str) -> None:
    for model in to.store.search_logged_models([to.progress.experiment_id], key_filter(key)):
        is_copy = model.model_id != model_id and model.source_run_id == to.run_id
        if is_copy and model.status == LoggedModelStatus.PENDING and not model.metrics:
            to.store.delete_logged_model(model.model_id)


def remove(to: Destination) -> None:
    """For the end of a journal, which gives the server the longest time to have made them."""
    if not (to.header.has_run and any(each.may_create_late for each in to.retries_of_lanes)):
        return
    keyed = [(key, made) for key, made in to.progress.models.items() if key.isalnum()]
    steps = [partial(_remove_runs, to)] if to.progress.made_run else []
    for index, step in enumerate([*steps, *(partial(_remove_models, to, *each) for each in keyed)]):
        # A store that cannot search or delete must not keep the journal from ending.
        with failures.unless(lambda error: failures.classify(error) is not failures.Failure.AWAY):
            to.retries.once(("duplicates", index), step)
