"""Makes and fills logged models. Each step is safe to repeat.

On a server without logged models, a model is a folder in its run's artifacts.
"""

import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import (
    LoggedModel,
    LoggedModelOutput,
    LoggedModelParameter,
    LoggedModelStatus,
    LoggedModelTag,
)
from mlflow.exceptions import MlflowException

from ..faults import once_per_process
from ..journal import offline_ids
from ..journal.offline_ids import KEY_TAG
from ..journal.operations import ModelFiles
from ..journal.reader import Journal, JournalError
from ..upstream import mlflow_store
from . import artifacts, failures
from .destination import Destination
from .ids import MODEL_FOLDER_TAG, Found, key_filter

_CONTEXT_TAGS = ("mlflow.user", "mlflow.source.")
_MANIFEST = "MLmodel"


def link(to: Destination, key: str) -> bool:
    """Learn the id of a model that another journal made, or the script. False if there is none."""
    progress = to.progress
    if key in progress.models or key in progress.model_names:
        return True
    found = Found(key, "", None) if key.startswith("m-") else to.ids.find(f"m-{key}")
    if found and found.id:
        progress.settled_models.append(key)
        progress.models[key] = found.id
    return found is not None


def _params_of_fit(params: dict[str, str], fit: int) -> dict[str, str]:
    """A run's params as they were for one of its trainings."""
    prefix = f"fit_{fit}."
    shared = {key: value for key, value in params.items() if not re.match(r"fit_\d+\.", key)}
    return shared | {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}


def _create(
    to: Destination, key: str, name: str, experiment_id: str, describe: Callable[[], dict[str, Any]]
) -> None:
    def find() -> LoggedModel | None:
        found = to.store.search_logged_models([experiment_id], key_filter(key))
        return next((model for model in found if model.source_run_id == to.progress.run_id), None)

    def create_model() -> LoggedModel:
        described = describe()
        described["tags"] = [*(described.get("tags") or ()), LoggedModelTag(KEY_TAG, key)]
        return to.store.create_logged_model(
            experiment_id=experiment_id, name=name, source_run_id=to.progress.run_id, **described
        )

    try:
        model = to.find_or_create(find, create_model)
    except MlflowException as error:
        if not (failures.is_unknown_route(error) and to.header.has_run):
            raise
        to.check_accepts_data()  # a gateway that has lost its server says 404 to everything
        to.progress.model_names[key] = name
    else:
        to.progress.models[key] = model.model_id
        to.ids.note(f"m-{key}", Found(model.model_id, model.artifact_location, model.source_run_id))


def create(to: Destination, key: str, name: str, fit: int) -> None:
    def describe() -> dict[str, Any]:
        data = to.fetch_run_once().data
        params = _params_of_fit(data.params, fit)
        return {
            "tags": [
                LoggedModelTag(k, v) for k, v in data.tags.items() if k.startswith(_CONTEXT_TAGS)
            ],
            "params": [LoggedModelParameter(*param) for param in params.items()],
        }

    _create(to, key, name, str(to.progress.experiment_id), describe)


def create_for_script(to: Destination, key: str, arguments: dict[str, Any]) -> None:
    """The script says itself whether its model is READY or FAILED."""
    to.progress.settled_models.append(key)
    experiment_id = to.progress.experiment_id or arguments["experiment_id"]
    described = {name: arguments.get(name) for name in ("tags", "params", "model_type")}
    _create(to, key, arguments["name"], experiment_id, described.copy)


def fetch(to: Destination, key: str) -> LoggedModel | None:
    """None on a server without logged models."""
    if not link(to, key):
        raise JournalError("the logged model could not be made")
    if key not in to.progress.models:
        return None
    return to.retries.once(key, lambda: to.store.get_logged_model(to.progress.models[key]))


def _output_ids(run: Any) -> list[str]:
    return [output.model_id for output in run.outputs.model_outputs] if run.outputs else []


def add_output(to: Destination, key: str, step: int) -> None:
    if (model := fetch(to, key)) is None:
        return
    if not (to.retries.is_unconfirmed and model.model_id in _output_ids(to.fetch_run())):
        to.store.log_outputs(to.run_id, [LoggedModelOutput(model.model_id, step)])


def _folder_in_run(to: Destination, key: str) -> str:
    """A second model of the same name gets a number: a version may point at the first."""
    folders = to.progress.model_folders
    if key not in folders:
        if (name := to.progress.model_names.get(key)) is None:
            raise JournalError("the server has no logged models, and this one is another run's")
        tags = to.fetch_run().data.tags
        taken = {*folders.values(), *(v for k, v in tags.items() if k.startswith(MODEL_FOLDER_TAG))}
        options = (f"{name}_{number}" if number > 1 else name for number in count(1))
        holds = artifacts.Uploader(to, to.artifact_uri).holds  # the script may have logged one
        free = next(each for each in options if not (each in taken or holds(f"{each}/{_MANIFEST}")))
        folders[key] = tags.get(MODEL_FOLDER_TAG + key, free)
    return folders[key]


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        described = yaml.safe_load((folder / _MANIFEST).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError, yaml.YAMLError):
        return None
    return described if isinstance(described, dict) else None


def _damage_to(folder: Path, files: ModelFiles) -> str | None:
    if files.sizes is not None or not folder.is_dir():
        return artifacts.damage_to(folder, files.sizes)
    # Format 1 has no sizes, but the manifest has those of the graph and the weights.
    if (described := _read_manifest(folder)) is None:
        return f"{_MANIFEST} is missing or was cut short"
    flavor = (described.get("flavors") or {}).get("paddle") or {}
    return artifacts.damage_to(folder, flavor.get("files"))


def upload(to: Destination, files: ModelFiles, folder: Path) -> None:
    key, progress = files.model, to.progress
    progress.unsent_models[key] = list({*progress.unsent_models.get(key, ()), files.source})
    model = fetch(to, key)
    in_run = None if model else _folder_in_run(to, key)
    root = model.artifact_location if model else to.artifact_uri
    location = root if model else f"{root}/{in_run}"
    # From the run's root: Azure ML ignores the folder in a location when it lists it.
    uploader = artifacts.Uploader(to, root, "/".join(filter(None, [in_run, files.path])))
    if damage := _damage_to(folder, files):
        # They may have been delivered and cleared away, and the receipt lost.
        sizes = {n: None if n == _MANIFEST else size for n, size in (files.sizes or {}).items()}
        is_ready = model and model.status == LoggedModelStatus.READY and not files.by_script
        if folder.is_dir() or not (is_ready or (sizes and uploader.first_lacking(sizes) is None)):
            raise JournalError(f"the model {model.name if model else in_run!r}: {damage}")
    else:
        texts = {}
        if not files.path and (described := _read_manifest(folder)):
            # The ids did not exist when the model was saved.
            described.update(run_id=progress.run_id, artifact_path=in_run or location)
            described.pop("model_id", None)
            if model:
                described.update(model_id=model.model_id, model_uuid=model.model_id)
            texts[_MANIFEST] = yaml.safe_dump(described)
        try:
            uploader.send_in_place(folder, texts)
        except artifacts.Taken as error:
            if model or files.path or MODEL_FOLDER_TAG + key in to.fetch_run().data.tags:
                raise
            # The folder cannot be mended, so it stays taken and the next attempt gets another.
            progress.model_folders[f"spoiled {in_run}"] = progress.model_folders.pop(key)
            to.retries.forget_requests()
            raise artifacts.UploadIncomplete(str(error)) from None
    if model is None:
        mlflow_store.log_batch(to.store, to.run_id, [], {MODEL_FOLDER_TAG + key: str(in_run)})
        to.ids.note(offline_ids.of_model(key), Found(None, location, to.run_id))
    elif not files.by_script:
        to.retries.once("output", lambda: add_output(to, key, files.step))
        to.store.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
        progress.settled_models.append(key)
    progress.unsent_models[key].remove(files.source)
    if not progress.unsent_models[key]:
        del progress.unsent_models[key]


def fail_unfinished(to: Destination, keys: Collection[str]) -> None:
    for key, model_id in list(to.progress.models.items()):
        if key in keys and key not in to.progress.settled_models:
            # Tidying up must not keep a run from ending: its model may have been deleted.
            with failures.unless(failures.is_refusal):
                if (model := fetch(to, key)) and model.status == LoggedModelStatus.PENDING:
                    to.store.finalize_logged_model(model_id, LoggedModelStatus.FAILED)
            to.progress.settled_models.append(key)
            to.progress.failed_models.append(key)


def _hides_earlier(to: Destination, model: LoggedModel) -> bool:
    """`runs:/<id>/model` means the newest, so an empty model would hide an earlier training's."""
    for output_id in _output_ids(to.fetch_run_once()):
        with failures.unless(failures.is_refusal):
            other = to.retries.once(output_id, partial(to.store.get_logged_model, output_id))
            if model.name == other.name and model.creation_timestamp > other.creation_timestamp:
                return True
    return False


def _withdraw(to: Destination, key: str, journal: Journal) -> None:
    """A search by score would find it, and no score can be deleted. So an empty one replaces it."""
    progress, once = to.progress, to.retries.once
    if key not in progress.withdrawn_models:
        # Not `fetch`, which remembers it from before it was failed.
        model = once(("failed", key), lambda: to.store.get_logged_model(progress.models[key]))
        if model.status != LoggedModelStatus.FAILED:
            return
        if _hides_earlier(to, model):
            to.store.delete_logged_model(model.model_id)
        elif model.metrics:
            was = [model.model_id, model.name, model.tags, model.params]
            progress.withdrawn_models[key] = was
            progress.save(journal)  # once it is deleted, only this tells of it
    if was := progress.withdrawn_models.get(key, []):
        model_id, name, tags, params = was
        with failures.unless(failures.is_missing):
            once(("delete", key), partial(to.store.delete_logged_model, model_id))
        described = {
            "tags": [LoggedModelTag(*tag) for tag in tags.items() if tag[0] != KEY_TAG],
            "params": [LoggedModelParameter(*param) for param in params.items()],
        }
        _create(to, key, name, str(progress.experiment_id), described.copy)
        to.store.finalize_logged_model(progress.models[key], LoggedModelStatus.FAILED)
        to.retries.forget("create")


def settle(to: Destination, keys: Collection[str], journal: Journal) -> None:
    """For models whose training is over."""
    fail_unfinished(to, keys)
    for key in list(to.progress.failed_models):
        if key in keys and key not in to.progress.saved_models:  # refused files can still come
            with failures.unless(failures.is_refusal):
                _withdraw(to, key, journal)
                to.progress.withdrawn_models.pop(key, None)
            if was := to.progress.withdrawn_models.pop(key, []):
                once_per_process.warn(
                    f"The FAILED model {was[0]} keeps its scores, because the store refused to "
                    "delete it. Add status = 'READY' to the filter of a search for the best model."
                )
            to.progress.failed_models.remove(key)
