"""Command-line flags for where a run goes and for `autolog`'s options."""

import argparse
import ast
import json
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from ..options import OptionError, Options


def _tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _frequency(text: str) -> str | int:
    return int(text) if text.isdigit() else text


def model_config(text: str) -> Any:
    """JSON, or the name of a file."""
    return json.loads(text) if text.lstrip().startswith("{") else os.path.abspath(text)


_TYPES = {
    "model_config": model_config,
    "log_every_n_epoch": int,
    "log_every_n_step": int,
    "log_samples": int,
    "flush_timeout": float,
    "export_timeout": float,
    "checkpoint_save_freq": _frequency,
}


def _meanings() -> dict[str, str]:
    """Each option's entry in the docstring of `autolog`, which `doctor` must not import."""
    source = ast.parse((Path(__file__).parents[1] / "autologging.py").read_bytes())
    [autolog] = [n for n in source.body if isinstance(n, ast.FunctionDef) and n.name == "autolog"]
    entries = re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", ast.get_docstring(autolog) or "")
    return {name: " ".join(text.split()) for name, text in entries}


def add_run_flags(parser: argparse.ArgumentParser, *, makes_run: bool = True) -> None:
    parser.set_defaults(parser=parser, experiment=None, run_name=None, tag=[])
    parser.add_argument(
        "--tracking-uri", metavar="URI", help="The store. (default: MLFLOW_TRACKING_URI)"
    )
    if not makes_run:
        return
    parser.add_argument(
        "--experiment",
        "--experiment-name",
        metavar="NAME",
        help="The run's experiment, which is made if it is missing.",
    )
    parser.add_argument("--run-name", metavar="NAME", help="The run's name.")
    parser.add_argument(
        "--tag",
        type=_tag,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="A tag of the run. Give it once for each.",
    )


def add_flags(parser: argparse.ArgumentParser, option_names: Iterable[str]) -> None:
    add_run_flags(parser)
    group = parser.add_argument_group("options of mlflow.paddle.autolog")
    meanings = _meanings()
    add = partial(group.add_argument, default=argparse.SUPPRESS)
    for name in option_names:
        default = getattr(Options, name)
        details: dict[str, Any] = {"type": _TYPES.get(name, str), "metavar": "VALUE"}
        if isinstance(default, bool):
            details = {"action": argparse.BooleanOptionalAction}
        flag = f"--{name.replace('_', '-')}"
        add(flag, help=f"{meanings[name]} (default: {default})".replace("%", "%%"), **details)
        if name == "log_gradients":  # a flag that may take a value would take the script's name
            add(
                f"{flag}-every", dest=name, type=int, metavar="N", help=f"As {flag}, every N steps."
            )


def chosen_options(given: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(given).items() if name in Options.names()}


def apply_run_flags(given: argparse.Namespace) -> dict[str, str]:
    """Through the environment, which reaches child processes too. Returns the run's tags."""
    from ..delivery.targets import anchored

    if given.tracking_uri:
        os.environ["MLFLOW_TRACKING_URI"] = anchored(
            given.tracking_uri
        )  # a child may work elsewhere
    if given.experiment:
        os.environ["MLFLOW_EXPERIMENT_NAME"] = given.experiment
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
    if tags := dict(given.tag) | ({"mlflow.runName": given.run_name} if given.run_name else {}):
        # MLflow's own way to tag every run that a process makes.
        inherited = json.loads(os.environ.get("MLFLOW_RUN_CONTEXT") or "{}")
        os.environ["MLFLOW_RUN_CONTEXT"] = json.dumps(inherited | tags)
    return tags


def apply_flags(given: argparse.Namespace) -> Options:
    from ..model.model_config import ready_for_saving

    tags = apply_run_flags(given)
    try:
        return ready_for_saving(Options(**chosen_options(given), extra_tags=tags or None))
    except OptionError as error:
        return given.parser.error(error.message)
