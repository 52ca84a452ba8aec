"""`mlflow-paddle run`: an unmodified script, with autologging on."""

import argparse
import json
import os
import runpy
import sys
from typing import Any

from mlflow.exceptions import MlflowException

from ..options import FLAGS_VARIABLE, Options, options_in_force
from .flags import add_flags, apply_flags, chosen_options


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
    from .last_words import last_words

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
                for line in last_words(chosen, done()):
                    print(f"mlflow-paddle: {line}", file=sys.stderr)
