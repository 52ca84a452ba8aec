"""The `mlflow-paddle` command."""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    from mlflow.exceptions import MlflowException

    from ..credentials import mask_credentials
    from . import doctor_command, import_command, model_commands, run_command, spool_commands

    parser = argparse.ArgumentParser(prog="mlflow-paddle", description="MLflow for PaddlePaddle.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(interrupted="Interrupted. Nothing is lost; run it again to go on.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (spool_commands, run_command, import_command, model_commands, doctor_command):
        module.add_to(commands)
    given = parser.parse_args(arguments)
    if given.handle is run_command.run:  # what the script raises is the script's
        return run_command.run(given)
    try:
        return given.handle(given)
    except (MlflowException, OSError) as error:
        print(f"mlflow-paddle: {mask_credentials(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\n{given.interrupted}", file=sys.stderr)
        return 130
