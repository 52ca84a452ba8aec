"""Makes, fills and registers logged models. Each step is safe to repeat."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import (
    LoggedModel,
    LoggedModelOutput,
    LoggedModelParameter,
    LoggedModelStatus,
    LoggedModelTag,
)
from mlflow.exceptions import MlflowException

from ..journal.reader import JournalError
from . import artifacts, failures
from .destination import KEY_TAG, Destination, key_filter

_VERSIONS_TAG = "mlflow.modelVersions"
_CONTEXT_TAGS = ("mlflow.user", "mlflow.source.")


def _find(to: Destination, key: str) -> LoggedModel | None:
    found = to.store.search_logged_models([to.progress.experiment_id], key_filter(key))
    return next((model for model in found if model.source_run_id == to.run_id), None)


def link(to: Destination, key: str) -> None:
    """Learn the id of a model that an earlier journal of this run made."""
    if (model := _find(to, key)) is not None:
        to.progress.models[key] = model.model_id
        to.progress.settled_models.append(key)


def _params_of_fit(params: dict[str, str], fit: int) -> dict[str, str]:
    """A run's params as they were for one of its trainings."""
    prefix = f"fit_{fit}."
    shared = {key: value for key, value in params.items() if not re.match(r"fit_\d+\.", key)}
    return shared | {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}


def create(to: Destination, key: str, name: str, fit: int) -> None:
    def create_model() -> Any:
        run = to.fetch_run_once()
        tags = {k: v for k, v in run.data.tags.items() if k.startswith(_CONTEXT_TAGS)}
        return to.store.create_logged_model(
            experiment_id=run.info.experiment_id,
            name=name,
            source_run_id=to.run_id,
            tags=[LoggedModelTag(*tag) for tag in {**tags, KEY_TAG: key}.items()],
            params=[
                LoggedModelParameter(*param)
                for param in _params_of_fit(run.data.params, fit).items()
            ],
        )

    to.progress.models[key] = to.find_or_create(lambda: _find(to, key), create_model).model_id


def _fetch(to: Destination, key: str) -> LoggedModel:
    if key not in to.progress.models:
        raise JournalError("the logged model could not be made")
    return to.retries.once(key, lambda: to.store.get_logged_model(to.progress.models[key]))


def _output_ids(run: Any) -> list[str]:
    return [output.model_id for output in run.outputs.model_outputs] if run.outputs else []


def upload(to: Destination, key: str, folder: Path, step: int) -> None:
    model = _fetch(to, key)
    manifest = folder / "MLmodel"
    if not manifest.is_file():
        if model.status == LoggedModelStatus.READY:
            return  # delivered and cleared away, but the receipt was lost
        raise JournalError("the model's files are missing from the journal")
    # The ids did not exist when the model was saved.
    described = yaml.safe_load(manifest.read_text(encoding="utf-8"))
    described.update(
        run_id=to.run_id,
        model_id=model.model_id,
        model_uuid=model.model_id,
        artifact_path=model.artifact_location,
    )
    location, text = model.artifact_location, yaml.safe_dump(described)
    artifacts.upload_folder(to, location, folder, "", leave_out=manifest)
    to.retries.once(manifest, lambda: artifacts.upload_text(to, location, manifest.name, text))

    def find_output() -> bool | None:
        return model.model_id in _output_ids(to.fetch_run()) or None

    output = LoggedModelOutput(model.model_id, step)
    to.find_or_create(find_output, lambda: to.store.log_outputs(to.run_id, [output]))
    to.store.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
    to.progress.settled_models.append(key)


@contextmanager
def _unless_refused() -> Iterator[None]:
    """For tidying up, which must not keep a run from ending: its model may have been deleted."""
    try:
        yield
    except MlflowException as error:
        if failures.classify(error) is not failures.Failure.REFUSED:
            raise


def fail_unfinished(to: Destination, keys: Collection[str]) -> None:
    for key, model_id in to.progress.models.items():
        if key in keys and key not in to.progress.settled_models:
            with _unless_refused():
                if _fetch(to, key).status == LoggedModelStatus.PENDING:
                    to.store.finalize_logged_model(model_id, LoggedModelStatus.FAILED)
            to.progress.settled_models.append(key)
            to.progress.failed_models.append(key)


def _uncover_earlier(to: Destination, key: str) -> None:
    """`runs:/<id>/model` means the newest, so an empty model would hide an earlier training's."""

    def look_up(model_id: str) -> Any:  # `_fetch` remembers ours from before it was failed
        return to.retries.once(model_id, lambda: to.store.get_logged_model(model_id))

    for output_id in _output_ids(to.fetch_run_once()):
        with _unless_refused():
            ours = look_up(to.progress.models[key])
            if ours.status != LoggedModelStatus.FAILED:
                return
            other = look_up(output_id)
            if ours.name == other.name and ours.creation_timestamp > other.creation_timestamp:
                to.store.delete_logged_model(ours.model_id)
                return


def settle(to: Destination, keys: Collection[str]) -> None:
    """For models whose training is over."""
    fail_unfinished(to, keys)
    for key in list(to.progress.failed_models):
        if key in keys and key not in to.progress.saved_models:  # refused files can still come
            _uncover_earlier(to, key)
            to.progress.failed_models.remove(key)


def register(to: Destination, key: str, name: str) -> None:
    model = _fetch(to, key)
    if model.status != LoggedModelStatus.READY:
        raise JournalError(f"the model was not uploaded, so it is not registered as {name!r}")
    uri = to.target.tracking_uri
    client = MlflowClient(uri, to.target.registry_uri or uri)

    def ensure_name() -> None:
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if not failures.already_exists(error):
                raise

    to.retries.once("registered model", ensure_name)

    def find_version() -> Any:
        # Some registries search by name alone, but not every name can be quoted.
        query = f"name = '{name}'" if re.fullmatch(r"[\w.-]+", name) else f"run_id = '{to.run_id}'"
        token = None
        while True:
            page = client.search_model_versions(query, page_token=token)
            for version in page:
                if version.name == name and model.model_id in f"{version.model_id}{version.source}":
                    return version
            if not (token := page.token):
                return None

    version = to.find_or_create(
        find_version,
        lambda: client.create_model_version(
            name, f"models:/{model.model_id}", run_id=to.run_id, model_id=model.model_id
        ),
    )
    listed = json.loads(model.tags.get(_VERSIONS_TAG, "[]"))
    if all(entry["name"] != name for entry in listed):
        listed.append({"name": name, "version": version.version})
        tag = LoggedModelTag(_VERSIONS_TAG, json.dumps(listed))
        to.store.set_logged_model_tags(model.model_id, [tag])
