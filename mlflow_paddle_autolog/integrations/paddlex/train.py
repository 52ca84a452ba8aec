"""Patches PaddleX's trainers. Imports no Paddle, which PaddleX forbids while it is loading."""

import threading
from collections.abc import Callable
from typing import Any

from ...faults import mask_credentials
from ...options import Options
from ...tracking import values
from ...tracking.recorder import current
from ..patching import FrontEnd, patch, start_recording
from .log_copy import copying
from .output import LOG_NAME, OutputFolder
from .session import FolderSession

POLL_SECONDS = 0.5


def _message(error: BaseException) -> str:
    # The child's own error is at the end of what it printed.
    printed = [
        line for line in str(getattr(error, "stderr", "") or "").splitlines() if line.strip()
    ]
    cause = "\n".join(printed[-5:])[-1500:]
    return mask_credentials(f"{type(error).__name__}: {str(error)[:1500]}\n{cause}".strip())


def _train(
    options: Options, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
) -> Any:
    if (outer := current()) and outer.front_end == "paddlex":  # an override that calls its base
        return original(trainer, *args, **kwargs)
    folder = OutputFolder(trainer.global_config.output, ignore_present=True)
    with (
        copying(folder.path / LOG_NAME) as log_copy,
        start_recording("paddlex", options, axis="epoch") as recorder,
    ):
        session = FolderSession(folder, recorder, log_copy)
        with recorder.guard("the settings"):
            settings = {"Global": trainer.global_config, "Train": trainer.train_config}
            recorder.log_params(values.without_secrets(settings))
        has_ended = threading.Event()

        def follow() -> None:
            while not has_ended.wait(POLL_SECONDS):
                with recorder.guard("the metrics"):
                    session.read_log()

        follower = threading.Thread(target=follow, name="mlflow-paddle-paddlex", daemon=True)
        follower.start()

        def stop_following(status: str | None = None) -> None:
            has_ended.set()
            follower.join()
            session.read_log()

        recorder.on_finish.insert(0, stop_following)
        try:
            result = original(trainer, *args, **kwargs)
        except BaseException as error:
            with recorder.guard("the failure"):
                stop_following()
                session.complete(_message(error))
            raise
        with recorder.guard("the results"):
            stop_following()
            if not session.complete():
                recorder.finish("FAILED")
        return result


def install(module: Any, front_end: FrontEnd) -> None:
    # The time-series trainers override `train` and never call the base class's.
    for kind in list(vars(module).values()):
        if isinstance(kind, type) and kind.__module__ == module.__name__ and "train" in vars(kind):
            patch(kind, "train", front_end, _train)
