"""Patches PaddleX's trainers. Imports no Paddle, which PaddleX forbids while it is loading."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import IO, Any

from ... import children
from ...gate import public_error
from ...options import Options
from ...patching import Patch
from ...training import Ending, Result
from ..adapter import Adapter, Arguments
from ..front_end import FrontEnd
from .folder_reader import FolderReader
from .output import LOG_NAME, OutputFolder

POLL_SECONDS = 0.5


class _Copying:
    def __init__(self, log: IO[str], copy: Path) -> None:
        self._log, self._copy = log, copy

    def write(self, text: str) -> int:
        with suppress(OSError), open(self._copy, "ab") as copy:
            copy.write(text.encode(errors="replace"))
        return self._log.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


def copying_log(log: Path, copy: Path) -> Patch:
    """Copy what PaddleX writes to its log, from when it opens that, so that it can be followed.

    PaddleX buffers the log for hours, and PaddleClas and PaddleOCR overwrite its lines there.
    """

    def open_and_copy(
        original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any
    ) -> Any:
        if mode != "w" or Path(file).resolve() != log:
            return original(file, mode, *args, **kwargs)
        # Before the log exists, so that the follower never has to move from one to the other.
        with suppress(OSError):
            copy.touch()
        return _Copying(original(file, mode, *args, **kwargs), copy)

    runner = sys.modules.get("paddlex.repo_apis.base.runner", SimpleNamespace())
    return Patch(runner, "open", open_and_copy, default=open)


def _message(error: BaseException) -> str:
    # The child's own error is at the end of what it printed.
    printed = public_error(error, str(getattr(error, "stderr", "") or "")).splitlines()
    cause = "\n".join([line for line in printed if line.strip()][-5:])[-1500:]
    return f"{type(error).__name__}: {public_error(error, str(error))[:1500]}\n{cause}".strip()


class PaddleXAdapter(Adapter):
    axis = "epoch"

    @classmethod
    def options_for(cls, options: Options, arguments: Arguments) -> Options:
        return options.updated({"log_every_n_epoch": 1})

    def attach(self) -> None:
        training, trainer = self.training, self.subject
        folder = OutputFolder(trainer.global_config.output, ignore_present=True)
        log_copy = self.scratch() / LOG_NAME
        self.hooks.enter_context(copying_log(folder.path / LOG_NAME, log_copy))
        self.hooks.enter_context(children.unlogged())
        self._reader = FolderReader(folder, training, log_copy)
        training.log_params({"Global": trainer.global_config, "Train": trainer.train_config})
        has_ended = threading.Event()

        def follow() -> None:
            while not has_ended.wait(POLL_SECONDS):
                with training.guard("the metrics"):
                    self._reader.read_log()

        follower = threading.Thread(target=follow, name="mlflow-paddle-paddlex", daemon=True)
        follower.start()

        def stop_following(*_: object) -> None:
            if not has_ended.is_set():
                has_ended.set()
                follower.join()
                with training.guard("the metrics"):
                    self._reader.read_log()

        self.hooks.callback(stop_following)
        training.events.subscribe(Ending, stop_following, "the last points")

    def result(self) -> Result:
        return self._reader.result()

    def failure(self, error: BaseException) -> Result:
        return self._reader.result(_message(error))


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # The time-series trainers override `train` and never call the base class's.
    front_end.record_each_class(module, "train", PaddleXAdapter)
