"""`mlflow-paddle run`: an unmodified script or an installed command, with autologging on."""

import argparse
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from .. import children
from ..options import FLAGS_VARIABLE, Options, options_in_force
from ..signals.handlers import replace_handler
from ..training.outcomes import Outcome
from .flags import add_flags, apply_flags, chosen_options

_OF_A_MODEL = ["registered_model_name", "model_config", "log_input_examples", "model_weights"]
_OF_A_MODEL += ["export_onnx", "lora_weights"]
_OF_CHECKPOINTS = [name for name in Options.names() if re.match("checkpoint($|_save)", name)]


def _flags(names: Collection[str]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)


def exit_summary(chosen: Mapping[str, Any], done: Collection[Outcome]) -> Iterator[str]:
    """`chosen` are the options that were given as flags."""
    changed = {name for name, value in chosen.items() if value != getattr(Options, name)}
    if Outcome.TRAINING not in done:
        mirror = "" if "log_visualdl" in changed else ", or --log-visualdl if it writes to VisualDL"
        yield (
            "No training was recorded, because the script ran none that autologging knows. "
            f"For a loop of its own, try --log-loops or mlflow.paddle.Tracker{mirror}."
        )
        return
    to_log_one = "A warning above may say why; in a loop of your own, call Tracker.log_model."
    lacks = [
        (
            _OF_A_MODEL,
            Outcome.MODEL not in done,
            "no model was logged. "
            + ("Leave out --no-log-models." if "log_models" in changed else to_log_one),
        ),
        (
            _OF_CHECKPOINTS,
            Outcome.CHECKPOINT not in done,
            "no checkpoint was saved. Check --checkpoint-monitor, or that the suite saves its own.",
        ),
        (
            ["log_visualdl"],
            Outcome.MIRRORED not in done,
            "VisualDL got no numbers that were not logged already. It can be left out.",
        ),
        (
            ["log_samples"],
            Outcome.SAMPLES not in done,
            "the model's weights had no evaluation whose predictions autologging can read.",
        ),
        (["log_loops"], Outcome.LOOP not in done, "the script had no loop of its own to record."),
        (
            ["log_every_n_step"],
            Outcome.OWN_INTERVAL in done and Outcome.CHOSEN_INTERVAL not in done,
            "the suite logs at its own interval. Change that in its settings.",
        ),
    ]
    for names, is_lacking, reason in lacks:
        if is_lacking and (given := [name for name in names if name in changed]):
            yield f"{_flags(given)} had no effect, because {reason}"


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "run", help="run a script or a command with autologging on", allow_abbrev=False
    )
    add_flags(
        parser, [name for name in Options.names() if name not in ("extra_tags", "live_curves")]
    )
    # One positional, because argparse would take a `--` out of the script's arguments otherwise.
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="script.py [arguments]",
        help="A Python script, or an installed command.",
    )
    parser.set_defaults(handle=run)


def _is_script(name: str) -> bool:
    """Whether Python is to run it. Anything else is a program."""
    if not (path := Path(name)).is_file():
        return (path / "__main__.py").is_file()
    if path.suffix in (".py", ".pyc", ".pyz") or not os.access(path, os.X_OK):
        return True
    with open(path, "rb") as file:
        first = os.fsdecode(file.readline(1000))
    # A command of another environment needs its own interpreter.
    is_ours = first.startswith(("#!/usr/bin/env ", f"#!{os.path.dirname(sys.executable)}/"))
    return is_ours and "python" in first


def _run_program(command: list[str]) -> None:
    """Signals are passed on, except a Ctrl-C that the terminal sends to both."""
    with subprocess.Popen(command) as program, ExitStack() as undoing:

        def pass_on(number: int, _: object) -> None:
            if number != signal.SIGINT or not os.isatty(0):
                program.send_signal(number)

        for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"} & vars(signal).keys():
            number = getattr(signal, name)
            if signal.getsignal(number) is not signal.SIG_IGN:
                undoing.callback(replace_handler(number, pass_on))
        if status := program.wait():
            raise SystemExit(status if status > 0 else 128 - status)


def run(given: argparse.Namespace) -> int:
    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    if not command:
        given.parser.error("name the script to run")
    work: Callable[[], object]
    if _is_script(name := command[0]):
        sys.argv, sys.path[0] = command, os.path.dirname(os.path.realpath(name))
        work = partial(runpy.run_path, name, run_name="__main__")
    elif program := shutil.which(name) or shutil.which(os.path.abspath(name)):
        work = partial(_run_program, [program, *command[1:]])
    else:
        given.parser.error(f"there is no script {name!r}, and no such command")
    try:
        from ..autologging import autolog

        autolog(**vars(options := apply_flags(given)))
    except MlflowException as error:
        given.parser.error(error.message)
    os.environ[FLAGS_VARIABLE] = json.dumps(chosen_options(given))
    with children.logged(options):
        _run_watched(work, chosen_options(given))
    return 0


def _run_watched(work: Callable[[], object], chosen: dict[str, Any]) -> None:
    from .. import ranks
    from ..training import outcomes, shutdown

    own_id, status = os.getpid(), "FINISHED"
    with outcomes.watching() as done:
        try:
            work()
        except BaseException as error:
            # Here the exit status is known, which it is not when the interpreter shuts down.
            status = shutdown.status_after(error)
            shutdown.finish_all(error)
            raise
        finally:
            options = options_in_force()
            speaks = os.getpid() == own_id and ranks.is_logging_rank()
            if speaks and status == "FINISHED" and options and not options.silent:
                for line in exit_summary(chosen, done()):
                    print(f"mlflow-paddle: {line}", file=sys.stderr)
