"""`mlflow-paddle doctor`: what is installed, and whether logging can work."""

import argparse
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import textwrap
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

import importlib_metadata
import mlflow
from mlflow.exceptions import MlflowException

from .. import __version__, offline
from ..credentials import mask_credentials
from ..delivery import failures, targets
from ..delivery.background import BackgroundJob, Wakeup
from ..faults import describe
from ..journal import spool
from ..upstream import mlflow_store
from . import spool_commands
from .spool_commands import describe_journal

_SECONDS_FOR_PADDLE = 60
_TRY_PADDLE = "import paddle; print(paddle.get_device())"
_LABEL_WIDTH = 12


class Finding(NamedTuple):
    text: str
    is_problem: bool = False


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check the installation, the store and the spool",
        epilog="Exit status: 0 logging can work; 1 a line that is marked ! needs attention.",
    )
    parser.add_argument(
        "--tracking-uri", metavar="URI", help="the store to ask (MLFLOW_TRACKING_URI)"
    )
    parser.add_argument(
        "--timeout", type=float, default=10, metavar="SECONDS", help="to wait for the store (10)"
    )
    parser.set_defaults(handle=_doctor)


_providers = cache(importlib_metadata.packages_distributions)


def _distributions_of(module: str) -> list[str]:
    return _providers().get(module, [])


def _versions() -> Finding:
    return Finding(
        f"mlflow-paddle-autolog {__version__}, MLflow {mlflow.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )


def _paddle() -> Finding:
    from ..model.requirements import paddle_distribution

    try:
        build = " ".join(paddle_distribution())
    except MlflowException as error:
        return Finding(error.message, True)
    if {"paddlepaddle", "paddlepaddle-gpu"} <= set(_distributions_of("paddle")):
        advice = "Uninstall both, and then install one."
        return Finding(f"paddlepaddle and paddlepaddle-gpu overwrite each other. {advice}", True)
    # In another process, because a broken Paddle crashes the one that imports it.
    command = [sys.executable, "-c", _TRY_PADDLE]
    tried = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=_SECONDS_FOR_PADDLE
    )
    if tried.returncode:
        why = tried.stderr.strip().rpartition("\n")[2] or f"exit status {tried.returncode}"
        return Finding(f"{build} cannot be imported: {why}", True)
    return Finding(f"{build}, on the device {tried.stdout.split()[-1]}")


def _plugin() -> Finding:
    from .. import plugin

    if plugin.is_switched_off():
        return Finding("Switched off by MLFLOW_PADDLE_PLUGIN: mlflow.paddle is MLflow's own.", True)
    if not hasattr(mlflow.data, plugin.from_paddle.__name__):
        return Finding("Not active: MLflow does not find its entry point. Install it again.", True)
    if not mlflow.paddle.autolog.__module__.startswith("mlflow_paddle_autolog"):
        return Finding("Not active: it does not work with this MLflow. Upgrade the plugin.", True)
    return Finding("Active: mlflow.paddle is this package.")


def _has_logged_models(uri: str, seconds: float) -> bool:
    with mlflow_store.single_attempts(seconds):
        store = mlflow_store.open_store(uri)
        ids = [each.experiment_id for each in store.search_experiments(max_results=1)]
        with failures.unless(failures.is_unknown_route):
            store.search_logged_models(ids or ["0"], max_results=1)
            return True
    return False


def _store(uri: str, seconds: float) -> Finding:
    shown = targets.storable(uri)
    if offline.is_forced():
        return Finding(f"{shown} was not asked, because {offline.VARIABLE} forbids sending.")
    if (path := targets.local_path(uri)) and not os.path.exists(path):  # opening would make it
        return Finding(f"{shown} does not exist yet. The first run makes it.")
    task = BackgroundJob(partial(_has_logged_models, uri, seconds), wakeup := Wakeup())
    if not wakeup.wait(seconds):
        return Finding(f"{shown} does not answer within {seconds:g} s.", True)
    if task.error:
        is_away = failures.classify(task.error) is failures.Failure.AWAY
        what = "does not answer" if is_away else "cannot be used"
        return Finding(f"{shown} {what}: {describe(failures.first_cause(task.error))}", True)
    if task.result():
        return Finding(f"{shown} answers, and supports logged models.")
    return Finding(f"{shown} answers. It lacks logged models, so models become run artifacts.")


def _front_ends() -> Finding:
    from ..integrations import ADAPTERS

    found = []
    for name, front_end in {each.name: each for _, each in ADAPTERS.values()}.items():
        checkout = PathFinder.find_spec(name, [os.getcwd()])
        if checkout and checkout.origin:
            found.append(f"{name} (in this folder)")
        elif names := _distributions_of(name):
            version = importlib_metadata.version(names[0])
            found.append(f"{name} {version}" + " (untested)" * (not front_end.knows(version)))
    return Finding(", ".join(found) or "None is installed.")


def _extras() -> Finding:
    from ..model.requirements import obstacle_to_onnx

    found = {
        "onnx": bool(_distributions_of("paddle")) and not obstacle_to_onnx(),
        "opencv": importlib.util.find_spec("cv2"),
        "ocr": all(map(importlib.util.find_spec, ("cv2", "pyclipper", "pypdfium2"))),
        "evaluate": all(map(importlib.util.find_spec, ("pycocotools", "rapidfuzz", "shapely"))),
        "text": all(map(importlib.util.find_spec, ("tokenizers", "jinja2", "safetensors"))),
        "notebook": importlib.util.find_spec("ipykernel"),
    }
    return Finding(", ".join(f"{name}: {'yes' if it else 'no'}" for name, it in found.items()))


def _spool() -> Finding:
    folder = spool.default_folder()
    if not (journals := [describe_journal(journal) for journal in spool.journals(folder)]):
        return Finding(f"Nothing waits in {folder}.")
    states = Counter(journal["state"].partition(":")[0] for journal in journals)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    size = spool_commands.as_size(sum(journal["bytes"] for journal in journals))
    return Finding(
        f"{folder} holds {size}: {counts}. `mlflow-paddle status` lists the runs, and "
        "`mlflow-paddle sync` sends them.",
        bool(states["refused"] or states["unreadable"]),
    )


def _doctor(given: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], Finding]] = {
        "Versions": _versions,
        "Paddle": _paddle,
        "Plugin": _plugin,
        "Store": lambda: _store(given.tracking_uri or mlflow.get_tracking_uri(), given.timeout),
        "Front ends": _front_ends,
        "Extras": _extras,
        "Spool": _spool,
    }
    width, has_problem = shutil.get_terminal_size((100, 24)).columns, False
    for label, check in checks.items():
        try:
            text, is_problem = check()
        except Exception as error:  # the other lines may be what explains it
            text, is_problem = describe(error), True
        has_problem |= is_problem
        start = f"{'!' if is_problem else ' '} {label:{_LABEL_WIDTH}}"
        lines = textwrap.fill(
            spool_commands.printable(mask_credentials(text)),
            width,
            initial_indent=start,
            subsequent_indent=" " * len(start),
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(lines, flush=True)
    return int(has_problem)
