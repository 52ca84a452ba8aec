"""Patches PaddleX's trainers. Imports no Paddle, which PaddleX forbids while it is loading."""

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ...gate import public_error
from ...options import Options
from ...training import Ending, Training, current_training
from ..front_end import FrontEnd
from .log_copy import copying
from .output import LOG_NAME, OutputFolder
from .session import FolderSession

POLL_SECONDS = 0.5


def _message(error: BaseException) -> str:
    # The child's own error is at the end of what it printed.
    printed = public_error(error, str(getattr(error, "stderr", "") or "")).splitlines()
    cause = "\n".join([line for line in printed if line.strip()][-5:])[-1500:]
    return f"{type(error).__name__}: {public_error(error, str(error))[:1500]}\n{cause}".strip()


def _train(
    options: Options, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
) -> Any:
    if (outer := current_training()) and outer.front_end == "paddlex":
        # An override is calling its base class's method.
        return original(trainer, *args, **kwargs)
    folder = OutputFolder(trainer.global_config.output, ignore_present=True)
    with (
        copying(folder.path / LOG_NAME) as log_copy,
        Training("paddlex", options.updated({"log_every_n_epoch": 1}), axis="epoch") as training,
    ):
        session = FolderSession(folder, training, log_copy)
        with training.guard("the settings"):
            settings = {"Global": trainer.global_config, "Train": trainer.train_config}
            training.log_params(settings)
        has_ended = threading.Event()

        def follow() -> None:
            while not has_ended.wait(POLL_SECONDS):
                with training.guard("the metrics"):
                    session.read_log()

        follower = threading.Thread(target=follow, name="mlflow-paddle-paddlex", daemon=True)
        follower.start()

        def stop_following() -> None:
            has_ended.set()
            follower.join()
            session.read_log()

        training.subscribe(Ending, lambda _: stop_following(), "the last points")
        try:
            result = original(trainer, *args, **kwargs)
        except BaseException as error:
            with training.guard("the failure"):
                stop_following()
                session.complete(_message(error))
            raise
        with training.guard("the results"):
            stop_following()
            if not session.complete():
                training.finish("FAILED")
        return result


def install(module: ModuleType, front_end: FrontEnd) -> None:
    # The time-series trainers override `train` and never call the base class's.
    front_end.patch_each_class(module, "train", _train)
