"""Runs one model, or a model and its baseline, over labelled data."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from ..reports.findings import Findings, NoReport
from ..serving import tables
from ..serving.errors import mlflow_error, refuse
from .data import reading
from .data.examples import BadExample, Data, Digest, Example, in_chunks, naming
from .progress import progress
from .scorers import BY_TASK
from .scorers.base import Scorer, name_of
from .served import ServedModel


@dataclass
class Scored:
    scorer: Scorer
    findings: Findings
    rows: int
    digest: str  # of the data

    @property
    def main(self) -> str:
        return self.scorer.main

    @property
    def score(self) -> float:
        return self.findings.metrics[self.main]


def scorer_of(model: ServedModel) -> type[Scorer]:
    if model.takes_whole_table or (kind := BY_TASK.get(model.task.name)) is None:
        name = model.predictor.task.name if model.takes_whole_table else model.task.name
        hint = " If that is wrong, set `task` in model_config." * (name == "tensors")
        raise refuse(
            f"The task of {model.uri} is {name}, which cannot be scored row by row. These can: "
            f"{', '.join(sorted(BY_TASK))}.{hint}"
        )
    if missing := [name for name in kind.needs if not find_spec(name)]:
        raise mlflow_error(
            f"Scoring this model needs {' and '.join(missing)}. Install mlflow-paddle-autolog's "
            "extra `evaluate`."
        )
    return kind


def read_for(
    model: ServedModel, data: Any, targets: Any, folder: Any, *, labelled: bool = True
) -> Data:
    kind = scorer_of(model)
    names = [targets] if isinstance(targets, (str, int)) else [] if targets is None else targets
    if not isinstance(names, (list, tuple)):
        raise refuse(f"`targets` takes the names of columns, not a {type(targets).__name__}.")
    wanted = replace(model.wanted, folder=Path(folder) if folder else None)
    if labelled:
        told: Any = {"label_names": kind.label_names, "label_is_file": kind.label_is_file}
        wanted = replace(wanted, targets=list(map(str, names)), **told)
        if (
            isinstance(data, (str, os.PathLike))
            and os.path.isdir(data)
            and not kind.takes_class_folders
        ):
            raise refuse(
                f"{data} is a folder. For the task {model.task.name}, give a file of labels."
            )
    return reading.read(data, wanted)


def _prepared(scorer: Scorer, example: Example) -> Example:
    with naming(example.place):
        for file in (part for part in (example.input, example.label) if isinstance(part, Path)):
            if not os.path.isfile(file):
                raise BadExample(f"there is no file {file}")
        return scorer.prepared(example)


def _check_columns(models: Sequence[ServedModel], example: Example) -> None:
    """A model that knows no columns would take them in the table's order, whatever that is."""
    known = [model.wanted.columns for model in models if model.wanted.kind == "tensors"]
    if any(known) and not all(known) and isinstance(row := example.input, Mapping):
        names = list(next(filter(None, known)))
        if [tables.matched(row, names).get(key) for key in row] != names:
            raise refuse(
                "Only one of the two models knows its columns. Give the table just those and the "
                f"label, in the order that the other takes: {names[:30]}."
            )


@contextmanager
def _blaming(model: ServedModel, leader: ServedModel) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if model is leader:
            raise
        raise refuse(f"With the baseline: {error.message}") from None


def count_checked(models: Sequence[ServedModel], data: Data) -> int:
    """How many examples there are. A fault in a file shows here, and not after an hour."""
    count = data.length
    for model in models if count is None else ():
        scorer = scorer_of(model)(model, data, 0, models[0])
        with _blaming(model, models[0]):
            count = sum(1 for example in data.read() if _prepared(scorer, example))
    if not count:
        raise refuse(f"{data.path or data.name} has no examples.")
    return count


def score(models: Sequence[ServedModel], data: Data, samples: int, total: int) -> list[Scored]:
    """Each chunk is read once, so all models get the same rows. The first has the samples."""
    leader, digest, rows = models[0], Digest(), 0
    scorers = [scorer_of(m)(m, data, samples * (m is leader), leader) for m in models]
    with progress("Scoring", total) as advance:
        for chunk in in_chunks(data.read(), leader.rows_at_once):
            _check_columns(models, chunk[0])
            scorers[0].worst.places = list(map(name_of, chunk)) if samples else ()
            for scorer in scorers:
                with _blaming(scorer.model, leader):
                    examples = [_prepared(scorer, each) for each in chunk]
                    answers = scorer.model.all_answers(examples, scorer.params)
                    scorer.add(examples, [each.label for each in examples], answers)
            digest.add([(each.input, each.label) for each in chunk])
            rows += len(chunk)
            advance(len(chunk))
    if rows != total:
        raise refuse(f"{data.name} had {total:,} examples, and when it was read again {rows:,}.")
    try:
        found = [Scored(each, each.findings(), rows, str(digest)) for each in scorers]
    except NoReport:
        raise refuse(f"Nothing is labelled in {data.path or data.name}.") from None
    for reason in filter(None, map(scorers[0].obstacle, scorers[1:])):
        raise refuse(f"The two models cannot be compared, because {reason}.")
    return found
