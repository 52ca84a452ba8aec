"""Makes a run from the output folder of a finished training."""

from pathlib import Path

from ...options import Options
from ...training import RunRequest, Training, imports
from ..vision.settings_file import UnreadableFile
from .output import LOG_NAME, RESULT_NAMES, OutputFolder
from .session import CONFIG_NAME, FolderSession
from .train_log import TrainLog


class NotImportable(Exception):
    pass


def import_folder(path: Path, options: Options) -> imports.Imported:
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

    digest = folder.identity()
    with imports.one_at_a_time():
        return imports.find(digest) or _record(folder, imports.options_for(digest, options))


def _record(folder: OutputFolder, options: Options) -> imports.Imported:
    times = TrainLog()
    if log := folder.file(LOG_NAME):
        for _ in times.read(log):
            pass
    run = RunRequest(start_time=times.first_time)
    with Training("paddlex", options, axis="epoch", run=run) as training:
        succeeded = FolderSession(folder, training).complete()
        training.finish("FINISHED" if succeeded else "FAILED", end_time=times.last_time)
    return imports.Imported(training.run_id or training.run_name, True, training.is_delivered)
