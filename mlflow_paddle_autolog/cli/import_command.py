"""`mlflow-paddle import`: a run from the output folder of PaddleX or of a suite."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .flags import add_flags, apply_flags


def add_to(commands: Any) -> None:
    parser = commands.add_parser("import", help="make a run from a suite's output folder")
    parser.add_argument("folder", type=Path, metavar="DIR")
    add_flags(parser, ["registered_model_name", "log_models", "export_onnx", "flush_timeout"])
    parser.set_defaults(handle=_import)


def _import(given: argparse.Namespace) -> int:
    from ..integrations.paddlex.importer import NotImportable, import_folder

    try:
        imported = import_folder(given.folder, apply_flags(given))
    except NotImportable as error:
        print(f"mlflow-paddle: {error}", file=sys.stderr)
        return 1
    what = "Imported as" if imported.is_new else "Already imported as"
    waits = "" if imported.is_delivered else ", which waits for `mlflow-paddle sync`"
    print(f"{what} run {imported.run}{waits}")
    return 0 if imported.is_delivered else 3
