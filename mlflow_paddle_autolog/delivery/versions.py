"""Registers models. Only a version that is READY counts, and each is made once."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelStatus, LoggedModelTag

from ..journal import offline_ids
from ..journal.operations import Register
from ..journal.reader import JournalError
from . import failures, models
from .destination import Destination
from .ids import Ids

VERSIONS_TAG = "mlflow.modelVersions"
VERSION_KEY_TAG = "mlflow_paddle_key"  # not every registry takes dots in a tag
_PENDING = "PENDING_REGISTRATION"


def _made_from(client: MlflowClient, name: str, key: str | None, source: str) -> Iterator[Any]:
    model_id = source.removeprefix("models:/") if source.startswith("models:/m-") else None
    # Some registries search by name alone, but not every name can be quoted.
    query = f"name = '{name}'" if re.fullmatch(r"[\w.-]+", name) else None
    token = None
    while True:
        page = client.search_model_versions(query, page_token=token)
        for version in page:
            is_of_model = model_id and model_id in f"{version.model_id}{version.source}"
            if version.name == name and (is_of_model or version.source == source):
                whole = client.get_model_version(name, version.version)  # a search may omit tags
                if whole.tags.get(VERSION_KEY_TAG) == key:
                    yield whole
        if not (token := page.token):
            return


def number_of(client: MlflowClient, ids: Ids, name: str, key: str | None, source: str) -> str:
    """The number that the registry gave the version which was made from `source` offline."""

    def find() -> int | None:
        found = _made_from(client, name, key, ids.in_text(source))
        return max((int(each.version) for each in found if each.status == "READY"), default=None)

    if (number := find()) is None:
        ids.wait_for(Register(time=0, name=name, uri=source, key=key).makes)
        if (number := find()) is None:
            raise JournalError(f"{source} was not registered as {name!r}")
    return str(number)


def _ready_model(to: Destination, key: str, name: str) -> LoggedModel | None:
    """None on a server without logged models."""
    model = models.fetch(to, key)
    if model and model.status != LoggedModelStatus.READY:
        to.retries.forget(key)
        to.ids.wait_for(offline_ids.of_model(key))
        model = models.fetch(to, key)
    is_folder = not model and to.ids.find(offline_ids.of_model(key))
    if not (is_folder or (model and model.status == LoggedModelStatus.READY)):
        raise JournalError(f"the model was not uploaded, so it is not registered as {name!r}")
    return model


def register(to: Destination, request: Register) -> None:
    client, name, receipts = to.registry, request.name, to.progress.versions
    model = _ready_model(to, request.model, name) if request.model else None
    if model:
        source, run_id = f"models:/{model.model_id}", model.source_run_id
    elif request.model and (folder := to.ids.find(offline_ids.of_model(request.model))):
        source, run_id = folder.location, folder.run_id
    else:
        source, run_id = to.ids.in_text(request.source), to.ids.in_json(request.run_id)

    def ensure_name() -> None:
        with failures.unless(failures.already_exists):
            client.create_registered_model(name)

    def find() -> Any:
        for version in list(_made_from(client, name, request.key, source)):
            if [name, str(version.version)] in receipts.values():
                continue
            if version.status == "READY":
                return version
            # Its upload was cut off, and only the one who began it could have finished it.
            with failures.unless(failures.is_refusal):
                client.delete_model_version(name, version.version)
        return None

    def create() -> Any:
        tags = to.ids.in_values(request.tags or {})
        tags |= {VERSION_KEY_TAG: request.key} if request.key else {}
        return client.create_model_version(
            *(name, source, run_id, tags),
            description=request.description,
            await_creation_for=0,
            model_id=model.model_id if model else None,
        )

    if (receipt := f"{request.time} {request.makes}") in receipts:
        version = client.get_model_version(*receipts[receipt])
    else:
        to.retries.once("registered model", ensure_name)
        version = to.find_or_create(find, create)
        receipts[receipt] = [name, str(version.version)]
    if version.status == _PENDING:
        raise failures.VersionPending(f"version {version.version} of {name!r} is pending")
    if version.status != "READY":
        del receipts[receipt]
        raise JournalError(
            f"version {version.version} of {name!r} is {version.status}: {version.status_message}"
        )
    if model:
        _list_on_model(to, model, {"name": name, "version": version.version})


def _list_on_model(to: Destination, model: LoggedModel, entry: dict[str, Any]) -> None:
    listed = json.loads(model.tags.get(VERSIONS_TAG, "[]"))
    if all(
        (e["name"], str(e["version"])) != (entry["name"], str(entry["version"])) for e in listed
    ):
        tag = LoggedModelTag(VERSIONS_TAG, json.dumps([*listed, entry]))
        to.store.set_logged_model_tags(model.model_id, [tag])
