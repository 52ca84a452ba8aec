"""What every scorer offers."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...reports.findings import Findings, ratio
from ...reports.marks import SIDE, fitted
from ...reports.pictures import as_pixels
from ...reports.samples import Inputs, Picture, WorstRows
from ...serving import pictures
from ..data.examples import BadExample, Data, Example
from ..served import ServedModel
from .class_names import ClassNames

BY_TASK: dict[str, type["Scorer"]] = {}
USUAL_LABELS = [[name] for name in ("label", "labels", "target", "class")]
_BLOCKS = 512


def as_value(label: Any) -> Any:
    """In Python's own types. A cell of text may hold a list or a dictionary as JSON."""
    if isinstance(label, str) and label.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(label)
        except (ValueError, RecursionError) as error:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(label.strip())  # as pandas writes a list
            raise BadExample(f"its label is not JSON ({str(error)[:200]})") from None
    if isinstance(label, Mapping):
        return {
            key: as_value(each) if hasattr(each, "tolist") else each for key, each in label.items()
        }
    label = label.tolist() if hasattr(label, "tolist") else label
    is_list = isinstance(label, (list, tuple))
    return [x if isinstance(x, str) else as_value(x) for x in label] if is_list else label


def as_numbers(values: Any, what: str) -> np.ndarray:
    try:
        if np.isfinite(numbers := np.array(values, float)).all():
            return numbers
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadExample(f"{what} takes numbers, not {repr(values)[:60]}")


@dataclass
class _Shown:
    """A chunk's inputs as samples show them. Only those that are kept are opened."""

    scorer: "Scorer"
    examples: Sequence[Example]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, at: int) -> Any:
        given = self.examples[at].input
        if isinstance(given, Mapping):
            return ", ".join(f"{name}: {cell}" for name, cell in given.items())[:2000]
        if self.scorer.model.wanted.takes_files:
            pixels = self.scorer.pixels_of(given)
            is_large = max(pixels.shape[:2]) > SIDE
            return Picture(np.asarray(fitted(pixels)) if is_large else pixels, (), SIDE)
        return given if hasattr(given, "shape") else str(given)


class Scorer:
    """Reads the labels as they apply to one model, and counts its answers."""

    tasks: ClassVar[tuple[str, ...]]
    params: Mapping[str, Any] = {"output": "results"}
    label_names: ClassVar[Sequence[Sequence[str]]] = USUAL_LABELS  # the columns that may have it
    label_is_file: ClassVar[bool] = False
    takes_class_folders: ClassVar[bool] = False
    needs: ClassVar[tuple[str, ...]] = ()  # modules, of the extra `evaluate`
    class_score: ClassVar[str] = "f1"  # the column of per_class.csv by which a class is judged
    main: str  # the key of the score by which a model is judged. Higher is better

    def __init_subclass__(cls) -> None:
        BY_TASK.update(dict.fromkeys(vars(cls).get("tasks", ()), cls))

    def __init__(self, model: ServedModel, data: Data, samples: int, leader: ServedModel) -> None:
        """`leader` is the model in whose order the classes are counted."""
        self.model, self.data, self.leader, self.worst = model, data, leader, WorstRows(samples)
        self.classes = ClassNames(model.graph.classes, leader.graph.classes, data)
        self._blocks, self._rows = np.zeros((0, 0)), 0
        self.begin()

    def begin(self) -> None:
        raise NotImplementedError

    def truth(self, label: Any) -> Any:
        """What `add` takes for a label as the data has it. Raises `BadExample`, and is quick."""
        return label

    def prepared(self, example: Example) -> Example:
        return example._replace(label=self.truth(example.label))

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        raise NotImplementedError

    def findings(self) -> Findings:
        raise NotImplementedError

    def obstacle(self, other: Any) -> str | None:
        """Why their main scores would not tell which is better, in words that follow "because"."""
        return None

    def count(self, rows: Any) -> None:
        """Note for each row the numbers of whose sums `score_of` makes the main score."""
        rows = np.atleast_2d(np.array(rows, float))
        self._blocks = self._blocks if self._rows else np.zeros((_BLOCKS, rows.shape[1]))
        np.add.at(self._blocks, (self._rows + np.arange(len(rows))) % _BLOCKS, rows)
        self._rows += len(rows)

    def blocks(self) -> np.ndarray:
        """Those sums for separate parts of the data, which are the same parts for every model."""
        return self._blocks[: self._rows]

    def score_of(self, sums: np.ndarray) -> np.ndarray:
        """For each row of sums. By default, it is the first over the last."""
        return ratio(sums[:, 0], sums[:, -1])

    def pixels_of(self, given: Any) -> np.ndarray:
        """In RGB, turned as the model turns it."""
        if isinstance(given, np.ndarray) and given.dtype.kind == "f":
            return as_pixels(given)
        reading = {**(self.model.graph.images or {})["reading"], "mode": "RGB"}
        return pictures.decode(given, reading, self.model.config["max_pixels"])

    def canvas(self, example: Example) -> tuple[np.ndarray, None]:
        return self.pixels_of(example.input), None

    def shown(self, examples: Sequence[Example]) -> Inputs:
        return {"input": _Shown(self, examples)}


def name_of(example: Example) -> str:
    """How a sample is named."""
    is_file = isinstance(example.input, Path)
    return "/".join(example.input.parts[-2:]) if is_file else example.line or example.source
