"""`mlflow-paddle evaluate`, `predict` and `quantize`."""

import argparse
import math
import operator
import os
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from mlflow.exceptions import MlflowException

from .flags import add_run_flags, apply_run_flags, model_config

FALLS_SHORT = 4
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


class _Requirement(NamedTuple):
    key: str
    sign: str
    bound: float

    @classmethod
    def read(cls, text: str) -> "_Requirement":
        number = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
        if not (found := re.fullmatch(rf"\s*(\w+)\s*([<>]=?)\s*({number})\s*", text)):
            raise argparse.ArgumentTypeError(f'expected the form "accuracy>=0.9", not {text!r}')
        return cls(found[1].lower(), found[2], float(found[3]))

    def fault(self, metrics: Mapping[str, float]) -> str | None:
        if _OPERATORS[self.sign](value := metrics.get(self.key, math.nan), self.bound):
            return None
        found = f"it is {value:.6g}" if self.key in metrics else "there is no such score"
        return f"{self.key}{self.sign}{self.bound:g} is required, and {found}."


def _parser(commands: Any, name: str, text: str, handle: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=text)
    parser.add_argument("model", metavar="MODEL", help="A URI such as models:/name/3, or a folder.")
    settings = "Settings for predicting, as JSON or as the name of a YAML file."
    parser.add_argument("--model-config", type=model_config, metavar="JSON", help=settings)
    folder = "The folder from which a file's relative paths lead. (default: it is looked for)"
    parser.add_argument("--data-dir", type=Path, metavar="DIR", help=folder)
    parser.set_defaults(handle=handle, interrupted="Interrupted.")
    add_run_flags(parser, makes_run=name != "predict")
    if name != "predict":
        parser.add_argument(
            "data", metavar="DATA", help="A folder of classes, or a file of labels."
        )
        column = "The column that has the right answers. Give it once for each."
        parser.add_argument("--targets", action="append", metavar="COLUMN", help=column)
    return parser


def add_to(commands: Any) -> None:
    add = _parser(commands, "evaluate", "score a model, and gate it", _evaluate).add_argument
    add("--baseline", metavar="MODEL", help="Exit with 4 if the main score is below this model's.")
    rule = 'Exit with 4 unless this holds, as in "accuracy>=0.9". Give it once for each.'
    add("--require", type=_Requirement.read, action="append", default=[], metavar="RULE", help=rule)
    add("--log-samples", type=int, default=0, metavar="N", help="Also log the N worst predictions.")

    add = _parser(commands, "predict", "run a model over files or a table", _predict).add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="A file, a folder or a table.")
    add(
        "--to",
        type=Path,
        metavar="FILE",
        help="JSON Lines, or by its suffix CSV. (default: stdout)",
    )

    add = _parser(commands, "quantize", "make an int8 model of a model", _quantize).add_argument
    drop = "By how much the main score may drop. (default: 0.01)"
    add("--max-drop", type=float, default=0.01, metavar="NUMBER", help=drop)
    add("--name", default="int8", help="The name of the logged model. (default: int8)")
    add("--registered-model-name", metavar="NAME", help="Also register it under this name.")


def _options(given: argparse.Namespace, *names: str) -> dict[str, Any]:
    apply_run_flags(given)
    return {name: getattr(given, name) for name in ("model_config", "targets", "data_dir", *names)}


def _print_table(rows: list[list[Any]]) -> None:
    cells = [
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _evaluate(given: argparse.Namespace) -> int:
    from ..evaluation.evaluating import evaluate

    for rule in given.require if given.baseline is None else ():
        if rule.key in ("improvement", "p_value"):
            given.parser.error(f"--require {rule.key} needs --baseline")
    result = evaluate(given.model, given.data, **_options(given, "baseline", "log_samples"))
    if (table := result.comparison) is not None:
        _print_table([list(table.columns), *table.to_numpy().tolist()])
    else:
        keys = sorted(result.metrics, key=lambda key: key != result.main_score)
        _print_table([[key, result.metrics[key]] for key in keys])
    print(f"\n{result.summary}\nThe scores are in run {result.run_id}.")
    faults = list(filter(None, (rule.fault(result.metrics) for rule in given.require)))
    if result.metrics.get("improvement", 0) < 0:
        faults.append(f"{result.main_score} is below the baseline's.")
    for fault in faults:
        print(f"mlflow-paddle: {fault}", file=sys.stderr)
    return FALLS_SHORT if faults else 0


def _predict(given: argparse.Namespace) -> int:
    from ..evaluation import record_files
    from ..evaluation.predicting import predictions
    from ..evaluation.served import served

    apply_run_flags(given)
    for path in given.inputs if given.to and given.to.exists() else ():
        if path.exists() and path.samefile(given.to):
            raise MlflowException(f"--to names {path}, which is an input and would be lost.")
    rows = errors = 0
    with served(given.model, given.model_config) as model, ExitStack() as closing:
        writer = None
        for records in predictions(model, given.inputs, given.data_dir):
            # Only now, so that a mistake in the command leaves an earlier file as it is.
            writer = writer or closing.enter_context(record_files.opened(given.to))
            try:
                writer.write(records)
            except BrokenPipeError:  # as after `| head`
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 0
            rows, errors = rows + len(records), errors + sum("error" in each for each in records)
    if errors:
        print(f"mlflow-paddle: {errors:,} of {rows:,} inputs have an `error`.", file=sys.stderr)
    return int(errors == rows)


def _quantize(given: argparse.Namespace) -> int:
    from ..evaluation.quantizing import FallsShort, quantize

    options = _options(given, "max_drop", "name", "registered_model_name")
    try:
        info = quantize(given.model, given.data, **options)
    except FallsShort as error:
        print(f"mlflow-paddle: {error.message}", file=sys.stderr)
        return FALLS_SHORT
    print(f"{info.metadata['quantization']['summary']}\nLogged it as {info.model_uri}")
    if version := info.registered_model_version:
        print(f"Registered it as models:/{given.registered_model_name}/{version}")
    return 0
