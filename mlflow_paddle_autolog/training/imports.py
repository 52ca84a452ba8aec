"""Makes sure that a folder becomes a run only once, and that the run has the folder's model."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import mlflow

from ..faults import Reporter
from ..journal import spool
from ..journal.locks import FileLock
from ..options import Options
from ..runs.reader import find_by_tag
from ..runs.tags import EXPORT, FOLDER
from ..upstream.mlflow_models import logged_model
from .lifecycle import Lifecycle

if TYPE_CHECKING:
    from ..model.facts import Description, GraphFiles

_WITH_ONNX = "+onnx"


@dataclass
class Imported:
    run: str  # its id or, while it waits in the spool, its name
    is_new: bool
    is_delivered: bool = True
    has_gained_model: bool = False  # as a run that was there already
    new_version: str | None = None  # likewise

    @classmethod
    def by(cls, training: Lifecycle) -> "Imported":
        run = training.run
        return cls(training.run_id or run.header.run_name, True, not run.has_undelivered_data)


class ExportedModel(NamedTuple):
    files: "GraphFiles"
    describe: Callable[[], "Description"]
    digest: str

    def mark(self, options: Options) -> str:
        settings = json.dumps(options.model_config, sort_keys=True, default=str).encode()
        configured = f"+{hashlib.sha256(settings).hexdigest()[:8]}" if options.model_config else ""
        return self.digest + configured + _WITH_ONNX * options.export_onnx


def _model_in(run_id: str, model: ExportedModel, options: Options) -> str | None:
    """The URI of the run's model, if that is the one that is asked for now."""
    run = (client := mlflow.MlflowClient()).get_run(run_id)
    # A run that autologging made has no mark.
    if not run.data.tags.get(EXPORT, model.digest).startswith(model.mark(options)):
        return None
    outputs = run.outputs.model_outputs if run.outputs else []
    logged = list(filter(None, (logged_model(client, each.model_id) for each in outputs)))
    if ready := [each for each in logged if each.status == "READY"]:
        return max(ready, key=lambda each: each.creation_timestamp).model_uri
    is_folder = not outputs and client.list_artifacts(run_id, "model")  # as on an older server
    return f"runs:/{run_id}/model" if is_folder else None


def _catch_up(imported: Imported, model: ExportedModel, options: Options) -> None:
    from ..model.facts import NetworkFacts
    from ..model.saving import log_written
    from ..model.writer import SaveOptions, Source

    client, run_id = mlflow.MlflowClient(), imported.run
    if (uri := _model_in(run_id, model, options)) is None:
        # Or the model would go to the experiment that is named now, apart from its run.
        mlflow.set_experiment(experiment_id=client.get_run(run_id).info.experiment_id)
        source = Source(model.files, NetworkFacts(model.describe()))
        log = partial(
            log_written, source, SaveOptions.autologged(options), Reporter(options.silent)
        )
        uri, imported.has_gained_model = log(name="model", run_id=run_id).model_uri, True
        client.set_tag(run_id, EXPORT, model.mark(options))
    if name := options.registered_model_name:
        versions = client.search_model_versions(f"run_id = '{run_id}'")
        is_there = any(v.name == name and (v.source == uri or uri[:5] == "runs:") for v in versions)
        if imported.has_gained_model or not is_there:
            imported.new_version = f"models:/{name}/{mlflow.register_model(uri, name).version}"


def once(
    digest: str,
    options: Options,
    record: Callable[[Options], Imported],
    model: ExportedModel | None = None,
) -> Imported:
    """Call `record`, unless the folder with this digest has a run. One import runs at a time."""
    spool.default_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(spool.default_folder() / "import.lock")
    if not lock.acquire(patience=600):
        raise TimeoutError("Another import is still running.")
    try:
        if found := find_by_tag(FOLDER, digest):
            imported = Imported(found[0], False, found[1])
            if model and imported.is_delivered:
                _catch_up(imported, model, options)
            return imported
        # Tagged from its start, so that the run is found even while it waits in the spool.
        tags = {**(options.extra_tags or {}), FOLDER: digest}
        tags |= {EXPORT: model.mark(options)} if model else {}
        return record(options.updated({"extra_tags": tags}))
    finally:
        lock.release()
