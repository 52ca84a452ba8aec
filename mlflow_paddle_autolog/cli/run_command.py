"""`mlflow-paddle run`: an unmodified script, with autologging on."""

import argparse
import json
import os
import re
import runpy
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from mlflow.exceptions import MlflowException

from ..options import FLAGS_VARIABLE, Options, options_in_force
from ..training.outcomes import Outcome
from .flags import add_flags, apply_flags, chosen_options

_OF_A_MODEL = ["registered_model_name", "model_config", "log_input_examples", "model_weights"]
_OF_A_MODEL += ["export_onnx"]
_OF_CHECKPOINTS = [name for name in Options.names() if re.match("checkpoint($|_save)", name)]


def _flags(names: Collection[str]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)


def exit_summary(chosen: Mapping[str, Any], done: Collection[Outcome]) -> Iterator[str]:
    """`chosen` are the options that were given as flags."""
    changed = {name for name, value in chosen.items() if value != getattr(Options, name)}
    if Outcome.TRAINING not in done:
        mirror = "" if "log_visualdl" in changed else ", or --log-visualdl if it writes to VisualDL"
        yield (
            "No training was recorded, because the script ran none that autologging knows in this "
            f"process. For a loop of its own, try --log-loops or mlflow.paddle.Tracker{mirror}."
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
    parser = commands.add_parser("run", help="run a script with autologging on", allow_abbrev=False)
    add_flags(
        parser, [name for name in Options.names() if name not in ("extra_tags", "live_curves")]
    )
    # One positional, because argparse would take a `--` out of the script's arguments otherwise.
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="script.py [arguments]", help="What to run."
    )
    parser.set_defaults(handle=run)


def run(given: argparse.Namespace) -> int:
    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    if not command:
        given.parser.error("name the script to run")
    if not os.path.exists(script := command[0]):
        given.parser.error(f"there is no script {script!r}")
    try:
        from ..autologging import autolog

        autolog(**vars(apply_flags(given)))
    except MlflowException as error:
        given.parser.error(error.message)
    os.environ[FLAGS_VARIABLE] = json.dumps(chosen_options(given))
    sys.argv = command
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    _run_script(script, chosen_options(given))
    return 0


def _run_script(script: str, chosen: dict[str, Any]) -> None:
    from .. import ranks
    from ..training import outcomes, shutdown

    own_id, status = os.getpid(), "FINISHED"
    with outcomes.watching() as done:
        try:
            runpy.run_path(script, run_name="__main__")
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
