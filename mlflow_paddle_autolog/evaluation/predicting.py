"""Runs a model over files, folders and tables, and gives a record for each input."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from ..serving.errors import refuse
from .data import folders, reading
from .data.examples import Data, Example, Wanted, in_chunks
from .progress import progress
from .served import Refusal, ServedModel

Record = dict[str, Any]
_FEWEST_TO_GIVE_UP = 32


def _data(path: Path, wanted: Wanted) -> Data:
    is_listing = path.is_dir() or path.suffix.lower() in reading.LISTINGS
    if is_listing or not (wanted.takes_files or (wanted.kind == "text" and path.is_file())):
        return reading.read(path, wanted)
    content = folders.content_of(path, wanted)
    return Data(path.name, lambda: iter([Example(str(path), None, content)]))


def _origin(example: Example) -> Record:
    if isinstance(example.input, Path) or example.line is None:
        return {"file": str(example.input if isinstance(example.input, Path) else example.source)}
    name, _, number = example.line.partition(" ")
    return {"file": example.source, name: int(number)}


def _record(answer: Any, model: ServedModel) -> Record:
    if isinstance(answer, Refusal):
        return {"error": str(answer)}
    if isinstance(answer, Mapping):
        return dict(answer)
    if "embedding" in model.task.name:
        return {"embedding": answer}
    return {"prediction": answer.item() if getattr(answer, "size", 0) == 1 else answer}


def _of_whole_table(model: ServedModel, data: Data, params: Any) -> Iterator[Record]:
    try:
        answer = model.predictor.predict(pd.DataFrame([x.input for x in data.read()]), params)
    except MlflowException as error:
        answer = [Refusal(error.message)]
    for row in answer.to_dict("records") if isinstance(answer, pd.DataFrame) else answer:
        yield {"file": str(data.path), **_record(row, model)}


def predictions(
    model: ServedModel, paths: Sequence[Path], folder: Path | None
) -> Iterator[list[Record]]:
    """In the order of the inputs, a chunk at a time. A table's faults show before the first."""
    sources = [_data(path, replace(model.wanted, folder=folder)) for path in paths]
    if not (total := sum(data.count() for data in sources)):
        raise refuse(
            f"There is nothing that the model takes in {', '.join(map(os.fspath, paths))[:200]}."
        )
    params = {"output": "results" if "results" in model.task.outputs else "raw"}
    if model.takes_whole_table:
        yield from (list(_of_whole_table(model, data, params)) for data in sources)
        return
    examples, has_answered = chain.from_iterable(data.read() for data in sources), False
    with progress("Predicting", total) as advance:
        for chunk in in_chunks(examples, model.rows_at_once):
            answers = list(model.answers(chunk, params))
            reasons = {each if isinstance(each, Refusal) else None for each in answers}
            has_answered = has_answered or None in reasons
            is_alike = len(reasons) == 1 and len(chunk) >= _FEWEST_TO_GIVE_UP
            if is_alike and not has_answered and isinstance(chunk[0].input, Mapping):
                raise refuse(f"{chunk[0].source}: {answers[0]}")  # the fault is the table's
            yield [_origin(x) | _record(a, model) for x, a in zip(chunk, answers, strict=True)]
            advance(len(chunk))
