"""Makes a run from the output folder of a finished training."""

from dataclasses import dataclass
from pathlib import Path

import mlflow

from ...delivery import spool, targets, waiting
from ...delivery.destination import find_in_any_experiment
from ...delivery.journal import Journal
from ...delivery.locks import FileLock
from ...internals import mlflow_store
from ...options import Options
from ...tracking.recorder import Recorder
from .output import LOG_NAME, RESULT_NAMES, OutputFolder, UnreadableFile
from .session import CONFIG_NAME, FOLDER_TAG, FolderSession
from .train_log import TrainLog


class NotImportable(Exception):
    pass


@dataclass
class Imported:
    run: str  # its id or, while it waits in the spool, its name
    is_new: bool
    is_delivered: bool = True


def import_folder(path: Path, options: Options) -> Imported:
    if not path.is_dir():
        raise NotImportable(f"{path} is not a folder.")
    folder = OutputFolder(path)
    if (result_name := folder.result_file()) is None:
        raise NotImportable(
            f"{path} has neither {' nor '.join(RESULT_NAMES)}, so it is not the output of a "
            "PaddleX training that has ended."
        )
    try:
        result = folder.mapping(result_name) or {}
        folder.mapping(CONFIG_NAME)
    except UnreadableFile as error:
        raise NotImportable(str(error)) from None
    if result.get("done_flag") is not True and "err_msg" not in result:
        raise NotImportable(f"{result_name} says that the training has not ended.")

    key = folder.identity()
    spool.default_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(spool.default_folder() / "import.lock")
    if not lock.acquire(patience=600):
        raise NotImportable("Another import is still running.")
    try:
        return _already_imported(key) or _record(folder, key, options)
    finally:
        lock.release()


def _already_imported(key: str) -> Imported | None:
    uri = mlflow.get_tracking_uri()
    for journal in filter(Journal.is_readable, spool.journals(spool.default_folder())):
        header = journal.header
        if header.tags.get(FOLDER_TAG) == key and header.tracking_uri == targets.storable(uri):
            return Imported(waiting.run_id_of(journal) or header.run_name, False, False)
    if spool.is_offline():
        return None
    with mlflow_store.single_attempts(30):
        run = find_in_any_experiment(mlflow_store.open_store(uri), FOLDER_TAG, key)
    return Imported(run.info.run_id, is_new=False) if run else None


def _record(folder: OutputFolder, key: str, options: Options) -> Imported:
    times = TrainLog()
    if log := folder.file(LOG_NAME):
        for _ in times.read(log):
            pass

    options = options.updated({"extra_tags": {**(options.extra_tags or {}), FOLDER_TAG: key}})
    with Recorder("paddlex", options, axis="epoch", start_time=times.first_time) as recorder:
        succeeded = FolderSession(folder, recorder).complete()
        recorder.finish("FINISHED" if succeeded else "FAILED", end_time=times.last_time)
    return Imported(
        recorder.run_id or recorder.state.header.run_name, True, not recorder.state.is_backed_up
    )
