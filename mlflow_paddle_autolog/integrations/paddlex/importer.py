"""Makes a run from the output folder of a finished training."""

from functools import partial
from pathlib import Path

from ...options import Options
from ...parsing import UnreadableFile
from ...training import RunRequest, Training, imports
from .folder_reader import FolderReader, has_ended
from .output import LOG_NAME, RESULT_NAMES, OutputFolder, has_saved_last_epoch, weights_of
from .train_log import TrainLog


class NotImportable(Exception):
    pass


def import_folder(path: Path, options: Options) -> imports.Imported:
    if not path.is_dir():
        raise NotImportable(f"{path} is not a folder.")
    folder = OutputFolder(path)
    result_name = folder.result_file()
    if not (result_name or weights_of(folder)):
        raise NotImportable(
            f"{path} has neither {' nor '.join(RESULT_NAMES)}, so it is not the output of a "
            "PaddleX training that has ended, nor the best or last weights of PaddleOCR, "
            "PaddleDetection or PaddleClas."
        )
    try:
        result = folder.mapping(result_name) or {}
        folder.mapping(folder.config_name())
    except UnreadableFile as error:
        raise NotImportable(str(error)) from None
    log = TrainLog()
    if file := folder.file(LOG_NAME):
        for _ in log.read(file):
            pass
    is_running = not has_ended({"done_flag": result.get("done_flag") is True}, log)
    if result_name and is_running and "err_msg" not in result:
        raise NotImportable(f"{result_name} says that the training has not ended.")
    return imports.once(folder.identity(), options, partial(_record, folder, log))


def _record(folder: OutputFolder, log: TrainLog, options: Options) -> imports.Imported:
    is_whole = folder.result_file() or has_saved_last_epoch(folder)
    status = "FINISHED" if is_whole or log.has_reached_last_epoch else "KILLED"
    run = RunRequest(start_time=log.first_time, is_import=True)
    with Training("paddlex", options, axis="epoch", run=run) as training:
        training.complete(result := FolderReader(folder, training).result())
        training.finish(status if result.error is None else "FAILED", end_time=log.last_time)
    return imports.Imported.by(training)
