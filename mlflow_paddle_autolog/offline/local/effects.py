"""What each kind of operation does to the copies."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelStatus

from ... import offline
from ...delivery import delivered_runs
from ...journal import methods, offline_ids, spool
from ...journal import operations as ops
from ...journal.reader import Journal, JournalError, sizes_in
from .catalog import Catalog
from .copies import ModelCopy, RunCopy, change_tags
from .files import joined
from .registry import Version


def apply(catalog: Catalog, run: RunCopy, journal: Journal | None, change: ops.Operation) -> None:
    """Without a journal, the operation has gone straight to the store."""
    match change:
        case ops.Points():
            run.add_points(change)
            if change.model:
                catalog.model(offline_ids.of_model(change.model)).add_points(change)
        case ops.Tags():
            run.add_tags(change)
        case ops.Params():
            run.params.add(change)
        case ops.Status():
            run.set_status(change)
        case ops.DatasetUse():
            context = InputTag("mlflow.data.context", change.context)
            run.add_dataset(DatasetInput(Dataset(**change.dataset), [context]))
        case ops.Text():
            run.files.add_text(change.path, change.text)
        case ops.Files():
            _add_run_files(run, journal, change)
        case ops.CreateModel():
            model = _changed_model(catalog, offline_ids.of_model(change.model), journal)
            model.begin(change.name, change.time, run)
            model.params, model.is_unsaved = run.params.values.copy(), True
        case ops.ModelFiles():
            model = _changed_model(catalog, offline_ids.of_model(change.model), journal)
            model.files.add_folder(change.path, *_staged(journal, change))
            if not change.by_script:
                model.status, run.outputs[model] = LoggedModelStatus.READY, change.step
                model.is_unsaved = False
        case ops.Register():
            _register(catalog, journal, change)
        case ops.Call():
            _apply_call(catalog, run, journal, change)


def _changed_model(catalog: Catalog, model_id: str, journal: Journal | None) -> ModelCopy:
    model = catalog.model(model_id)
    model.is_written_here = model.files.is_complete = True
    model.mark(journal)
    return model


def _staged(journal: Journal | None, files: ops.Staged) -> tuple[dict[str, int], Path | None]:
    folder = journal.staged(files.source) if journal else None
    # The names in a record are not trusted to stay inside its folder.
    return sizes_in(folder) if folder else files.sizes or {}, folder


def _add_run_files(run: RunCopy, journal: Journal | None, files: ops.Files) -> None:
    sizes, folder = _staged(journal, files)
    run.files.move_aside(files.displaces or ())
    if files.adds_rows and folder:
        for name, size in sizes.items():
            run.files.add_rows(joined(files.path, name), folder / name, size)
    else:
        run.files.add_folder(files.path, sizes, folder, is_own=files.yields)


def _register(catalog: Catalog, journal: Journal | None, request: ops.Register) -> None:
    copy = catalog.registered_model(request.name)
    number = copy.next_number()
    copy.versions[number] = Version(
        *(number, request.source, request.time, True, request.key),
        model=catalog.model(offline_ids.of_model(request.model)) if request.model else None,
        run_id=request.run_id,
        description=request.description,
        tags=dict(request.tags or {}),
    )
    copy.mark(journal)


def _apply_call(catalog: Catalog, run: RunCopy, journal: Journal | None, call: ops.Call) -> None:
    method, given = call.what, methods.decode(call.arguments)
    if method.is_registrys:
        copy = catalog.registered_model(given["name"])
        copy.change(method, given, copy.referred_to(given.get("version")))
        copy.is_declared, copy.created = True, copy.created or call.time
        copy.mark(journal)
    elif method.subject == "experiment":
        experiment = catalog.experiment(call.offline_id or given["experiment_id"])
        experiment.location = given.get("artifact_location") or experiment.location
        experiment.is_promised = False
        change_tags(experiment.tags, given)
        experiment.mark(journal)
    elif method.subject == "model":
        model = _changed_model(catalog, call.offline_id or given["model_id"], journal)
        _change_model(catalog, model, call, given)
    elif method.action == "add inputs":
        for used in given.get("datasets") or ():
            run.add_dataset(used)
        run.model_inputs |= {used.model_id: used for used in given.get("models") or ()}
    elif method.action == "add outputs":
        run.outputs |= {catalog.model(made.model_id): made.step for made in given["models"]}
    elif method.action == "delete tag":
        change_tags(run.tags, given)
    else:
        run.is_deleted = method.action == "delete"


def _change_model(
    catalog: Catalog, model: ModelCopy, call: ops.Call, given: dict[str, Any]
) -> None:
    if call.what.action == "create":
        run_id = given.get("source_run_id")
        model.experiment = catalog.experiment(given["experiment_id"])
        model.begin(given["name"], call.time, catalog.run(run_id) if run_id else None)
        model.model_type = given.get("model_type")
    change_tags(model.tags, given)
    model.params |= {param.key: param.value for param in given.get("params") or ()}
    model.status = given.get("status", model.status)
    model.is_deleted = call.what.action == "delete"


_locks: "dict[int, threading.RLock]" = {}


def read_spool(catalog: Catalog) -> None:
    """Take in what other processes have left for this store, if the script may run offline."""
    if offline.covers_script():
        with _locks.setdefault(os.getpid(), threading.RLock()), suppress(OSError):
            if not catalog.has_read_notes:
                catalog.has_read_notes = True
                for note in delivered_runs.read_all(spool.default_folder()):
                    catalog.add_delivered_run(note)
            for journal in spool.journals(spool.default_folder(), but=catalog.settled_journals):
                if not journal.is_readable():
                    continue
                if not catalog.is_destination_of(journal) or _read_on(catalog, journal):
                    catalog.settled_journals.add(journal.name)


def _read_on(catalog: Catalog, journal: Journal) -> bool:
    """Returns whether the journal has been read to its close."""
    journal, offset = catalog.others_journals.get(journal.name, (journal, 0))
    if journal.length() <= offset:
        return False
    header = journal.header
    run = catalog.add_run(header) if header.has_run else catalog.run(header.run_key)
    if journal not in run.unread:
        run.unread[journal] = 0
        run.journals.append(journal)
    last = None
    for last in journal.entries(offset, with_points=False):
        with suppress(JournalError, KeyError, TypeError, ValueError):  # `sync` names these
            if last.operation:
                apply(catalog, run, journal, last.operation)
    run.mark(journal)
    catalog.others_journals[journal.name] = journal, last.end if last else offset
    return bool(last and isinstance(last.operation, ops.Close))
