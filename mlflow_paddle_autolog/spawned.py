"""Runs in a process that `paddle.distributed.spawn` made, where nothing is patched yet."""

import sys
import warnings
from collections.abc import Callable
from typing import Any


def run_logged(options: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    paddle_version = getattr(sys.modules.get("paddle"), "__version__", "")
    # On Paddle 2, importing MLflow second can crash the process.
    if paddle_version.startswith("2.") and "mlflow" not in sys.modules:
        warnings.warn("This training is not logged: import mlflow before paddle.", stacklevel=1)
    else:
        import mlflow_paddle_autolog

        mlflow_paddle_autolog.autolog(**options)
    return function(*arguments)
