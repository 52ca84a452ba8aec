"""`mlflow-paddle import`: a run from a suite's output folder, or from an inference export."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .flags import add_flags, apply_flags


def add_to(commands: Any) -> None:
    parser = commands.add_parser("import", help="make a run from an output folder or an export")
    parser.add_argument("folder", type=Path, metavar="DIR")
    of_a_model = ["registered_model_name", "log_models", "export_onnx", "model_config"]
    add_flags(parser, [*of_a_model, "flush_timeout"])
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
    if imported.has_gained_model:
        print("Added the folder's export to that run, as a model.")
    if imported.new_version:
        print(f"Registered it as {imported.new_version}")
    return 0 if imported.is_delivered else 3
