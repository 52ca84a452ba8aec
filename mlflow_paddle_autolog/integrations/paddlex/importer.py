"""Makes a run from the output folder of a finished training, or from an inference export."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...faults import Reporter
from ...model.exports.files import InferenceExport, NoExport, export_in
from ...model.facts import Description
from ...options import Options
from ...parsing import UnreadableFile
from ...training import Result, RunRequest, Training, imports
from .exported_model import description_of, export_of, result_of
from .folder_reader import FolderReader, has_ended
from .output import LOG_NAME, RESULT_NAMES, OutputFolder, has_saved_last_epoch, weights_of
from .train_log import TrainLog


class NotImportable(Exception):
    pass


def import_folder(path: Path, options: Options) -> imports.Imported:
    if not path.is_dir():
        raise NotImportable(f"{path} is not a folder.")
    folder = OutputFolder(path)
    try:
        if folder.result_file() or weights_of(folder):
            return _import_training(folder, options)
        if export := export_in(path):
            if folder.file(LOG_NAME):
                raise NotImportable(
                    f"{path} has a {LOG_NAME} but no result, so its training has not ended. To "
                    "import the export as it is, name a folder that holds it without that log."
                )
            return _import_export(export, folder.path.name, options)
    except (NoExport, UnreadableFile) as error:
        raise NotImportable(str(error)) from None
    raise NotImportable(
        f"{path} has neither {' nor '.join(RESULT_NAMES)}, so it is not the output of a PaddleX "
        "training that has ended. Nor has it the best or last weights of PaddleOCR, "
        "PaddleDetection, PaddleClas or PaddleSeg, or an inference export's `.pdiparams` file."
    )


def _once(
    digest: str,
    record: Callable[[Options], imports.Imported],
    export: InferenceExport | None,
    describe: Callable[[InferenceExport], Description],
    options: Options,
) -> imports.Imported:
    if export is None or not options.log_models:
        return imports.once(digest, options, record)
    model = imports.ExportedModel(export.files, partial(describe, export), export.digest())
    return imports.once(digest, options, record, model)


def _import_export(export: InferenceExport, name: str, options: Options) -> imports.Imported:
    from ...model.exports import trial

    reporter = Reporter(options.silent)
    description = export.description(export.settings(), None, reporter.warn)
    trial.check(export.files, description, reporter)

    def record(options: Options) -> imports.Imported:
        run = RunRequest(name=name, is_import=True)
        with Training("export", options, run=run) as training:
            training.begin({}, expects_model=True)
            training.complete(Result(graph=export.files, description=description))
        return imports.Imported.by(training)

    return _once(export.digest(), record, export, lambda _: description, options)


def _import_training(folder: OutputFolder, options: Options) -> imports.Imported:
    result = folder.mapping(result_name := folder.result_file()) or {}
    folder.mapping(folder.config_name())
    log = TrainLog()
    if file := folder.file(LOG_NAME):
        for _ in log.read(file):
            pass
    is_running = not has_ended({"done_flag": result.get("done_flag") is True}, log)
    if result_name and is_running and "err_msg" not in result:
        raise NotImportable(f"{result_name} says that the training has not ended.")
    warn = Reporter(options.silent).warn
    export = None if result.get("err_msg") else export_of(folder, result_of(folder, warn))
    describe = partial(description_of, folder=folder, warn=warn)
    return _once(folder.identity(), partial(_record, folder, log), export, describe, options)


def _record(folder: OutputFolder, log: TrainLog, options: Options) -> imports.Imported:
    is_whole = folder.result_file() or has_saved_last_epoch(folder, log)
    status = "FINISHED" if is_whole or log.has_reached_last_epoch else "KILLED"
    run = RunRequest(start_time=log.first_time, is_import=True)
    with Training("paddlex", options, axis="epoch", run=run) as training:
        training.complete(result := FolderReader(folder, training).result())
        training.finish(status if result.error is None else "FAILED", end_time=log.last_time)
    return imports.Imported.by(training)
